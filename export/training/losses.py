"""The audio encoder's losses. A target that is NaN is unknown, and adds nothing."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.bench.signals.damage import TRAINED_DAMAGE
from tiny_eval.bench.signals.voices import VOICE_DAMAGE
from tiny_eval.export.student.attributes import Attributes
from tiny_eval.export.training.excerpts import Excerpt

_NON_MUSIC_QUALITY = -5.0  # in deviations of Audiobox's scores; it gives noise and tones far more
# How firmly an undamaged excerpt is held to have no flaw. Generators make real mistakes, which should stay audible.
_FLAWLESS_WEIGHTS = {"generated": 0.15, "mixed": 0.15, "recorded": 1.0, "rendered": 0.7, "speech": 0.3, "samples": 0.3}


def _masked_mean(losses: Tensor, known: Tensor) -> Tensor:
    """The mean over known rows, damped when a batch has few."""
    return (losses * known).sum() / (known.sum() + 2)


def regression_loss(predicted: Tensor, target: Tensor) -> Tensor:
    losses = F.smooth_l1_loss(predicted, target.nan_to_num().to(predicted.dtype), reduction="none")
    return _masked_mean(losses.mean(dim=-1), ~target[..., 0].isnan())


def attribute_loss(predicted: Attributes, target: dict[str, Tensor]) -> Tensor:
    """Cross-entropy on tempo, instruments and voice."""
    tempo = F.cross_entropy(predicted.tempo, target["tempo"].nan_to_num(), reduction="none")
    total = 0.2 * _masked_mean(tempo, ~target["tempo"][:, 0].isnan())
    for logits, truth, weight in (
        (predicted.instruments, target["instruments"], 1.5),
        (predicted.voice, target["voice"], 0.3),
    ):
        losses = F.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), reduction="none")
        total = total + weight * _masked_mean(losses.mean(dim=1), ~truth[:, 0].isnan())
    return total


def _margin(copy: Excerpt) -> float:
    """In deviations. Audiobox already charges for bad sound, but hardly for bad composition."""
    is_sound = copy.flaw in TRAINED_DAMAGE or copy.flaw in VOICE_DAMAGE
    return 0.3 + 0.7 * copy.strength if is_sound else 1.2 + 0.8 * copy.strength


def ranking_loss(predicted: Attributes, batch: list[Excerpt], partners: list[int]) -> Tensor:
    """`batch` holds the clean excerpts, then copies of those at `partners`.

    A flawed copy must score below its clean excerpt by a margin, and a twin the same. A clean excerpt should get no
    penalty, and what is not music must score very low.
    """

    def column(values: list[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=predicted.flaw.device)

    count = len(batch) - len(partners)
    clean, copies = batch[:count], batch[count:]
    gap = predicted.quality[partners] - predicted.quality[count:]
    margin, twin = column([_margin(copy) for copy in copies]), column([copy.twin for copy in copies])
    ranking = _masked_mean(F.softplus(3 * (margin - gap)) / 3, 1 - twin) + _masked_mean(gap.abs(), twin)
    flawless = column([_FLAWLESS_WEIGHTS.get(excerpt.origin, 0) for excerpt in clean])
    non_music = column([excerpt.origin == "non_music" for excerpt in clean])
    false_alarms = _masked_mean(predicted.penalty[:count], flawless) + 0.02 * predicted.penalty.square().mean()
    return (
        ranking
        + 0.5 * false_alarms
        + 0.5 * _masked_mean((predicted.quality[:count] - _NON_MUSIC_QUALITY).relu(), non_music)
    )
