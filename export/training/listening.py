"""The first stage with the open teachers: teach the audio network what they hear, and which side of a pair is worse."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.bench.damage import TRAINED_DAMAGE
from tiny_eval.export.cache import Labels
from tiny_eval.export.corpus.improvise import COMPOSERS
from tiny_eval.export.corpus.scores import INSTRUMENTS, TRAINED_FLAWS
from tiny_eval.export.hardware import best_device, mixed_precision
from tiny_eval.export.student.audio import FRAMES_PER_STEP, AudioNetwork
from tiny_eval.export.student.hearing import TAG_EMBEDDING, TAGS, TEMPO_BINS, Heard, Hearing
from tiny_eval.export.training.loop import fit
from tiny_eval.export.training.mels import MelStore
from tiny_eval.settings import FrontEnd

FAMILIES_PER_BATCH = 24
FLAWS = ["", *TRAINED_DAMAGE, *TRAINED_FLAWS, *COMPOSERS]
_COMPONENTS = 96  # of Audiobox's embedding
_CROP_FRAMES = (104, 200, 200, 232, 264, 264, 312, 392, 392)
_EDGE_BANDS = 7
_QUIETEST = (FrontEnd.floor_db - FrontEnd.mean_db) / FrontEnd.deviation_db
_NON_MUSIC_QUALITY = -5.0  # in deviations of Audiobox's scores; it gives noise and tones far more
# How firmly an undamaged excerpt is held to have no flaw. Generators make real mistakes, which should stay audible.
_TRUST = {"generated": 0.15, "recorded": 1.0, "rendered": 0.7, "speech": 0.3}


@dataclass
class Excerpt:
    """One window, with what is known of it. docs/training.md describes the fields of a corpus row."""

    mel: int  # its index in the MelStore
    group: str
    family: str
    origin: str = "generated"
    source: str = ""
    prompt: str = ""
    flaw: str = ""
    strength: float = 0.5
    twin: bool = False
    tempo: float | None = None
    instruments: list[str] | None = None
    voice: bool | None = None
    aesthetics: Labels | None = field(default=None, repr=False)
    tags: Labels | None = field(default=None, repr=False)

    @property
    def is_clean(self) -> bool:
        return not self.flaw and not self.twin


def families(excerpts: list[Excerpt]) -> list[list[int]]:
    """Indices into `excerpts`, the clean one first."""
    members = defaultdict(list)
    for index, excerpt in enumerate(excerpts):
        members[excerpt.family].append(index)
    ordered = (sorted(family, key=lambda index: not excerpts[index].is_clean) for family in members.values())
    return [family for family in ordered if excerpts[family[0]].is_clean]


def _components(values: Tensor, count: int) -> Tensor:
    """Projects centred `values` on their principal axes, half whitened, to a mean variance of 1."""
    variances, axes = torch.linalg.eigh(torch.cov(values.T, correction=0))
    variances, axes = variances[-count:].clamp(min=1e-8), axes[:, -count:]
    return axes * variances**-0.25 / variances.sqrt().mean().sqrt()


def _scores(excerpt: Excerpt) -> Tensor:
    assert excerpt.aesthetics
    scores = torch.tensor(excerpt.aesthetics["scores"])
    return torch.cat([scores, (scores[0] + scores[3])[None]])


def _tag_labels(excerpt: Excerpt) -> Tensor:
    assert excerpt.tags
    return torch.tensor(np.concatenate([excerpt.tags["logits"], excerpt.tags["embedding"]]))


def set_label_scales(hearing: Hearing, excerpts: list[Excerpt]) -> None:
    music = [
        excerpt for excerpt in excerpts if excerpt.is_clean and excerpt.origin in ("generated", "recorded")
    ] or excerpts
    scores = torch.stack([_scores(excerpt) for excerpt in music if excerpt.aesthetics])
    tags = torch.stack([_tag_labels(excerpt) for excerpt in music if excerpt.tags])
    hearing.label_centre = torch.cat([scores.mean(dim=0), tags.mean(dim=0)])
    hearing.label_scale = torch.cat([scores.std(dim=0, correction=0), tags[:, :TAGS].std(dim=0, correction=0)]) + 1e-3
    hearing.label_projection = _components(tags[:, TAGS:], TAG_EMBEDDING)


def _targets(hearing: Hearing, excerpts: list[Excerpt], steps: int) -> dict[str, Tensor]:
    """A row for each excerpt, NaN where nothing is known."""
    widths = {"aesthetics": (5,), "tags": (TAGS + TAG_EMBEDDING,), "instruments": (len(INSTRUMENTS),), "voice": (1,)}
    widths |= {"tempo": (len(TEMPO_BINS),), "embedding": (_COMPONENTS,)}
    targets = {name: torch.full((len(excerpts), *width), torch.nan) for name, width in widths.items()}
    targets["steps"] = torch.full((len(excerpts), steps, _COMPONENTS), torch.nan, dtype=torch.float16)
    taught = {index: torch.from_numpy(e.aesthetics["frames"]) for index, e in enumerate(excerpts) if e.aesthetics}
    means = torch.stack([frames.float().mean(dim=0) for frames in taught.values()])
    centre, projection = means.mean(dim=0), _components(means, _COMPONENTS)
    for index, frames in taught.items():
        projected = (frames.float() - centre) @ projection
        targets["embedding"][index] = projected.mean(dim=0)
        targets["steps"][index, : len(frames)] = projected[:steps].half()
        targets["aesthetics"][index] = (_scores(excerpts[index]) - hearing.label_centre[:5]) / hearing.label_scale[:5]
    for index, excerpt in enumerate(excerpts):
        if excerpt.tags:
            logits, embedding = (_tag_labels(excerpt) - hearing.label_centre[5:]).split([TAGS, 400])
            targets["tags"][index] = torch.cat([logits / hearing.label_scale[5:], embedding @ hearing.label_projection])
        if excerpt.instruments is not None:
            targets["instruments"][index] = torch.tensor([name in excerpt.instruments for name in INSTRUMENTS])
        if excerpt.voice is not None:
            targets["voice"][index] = float(excerpt.voice)
        if excerpt.tempo and TEMPO_BINS[0] <= excerpt.tempo <= TEMPO_BINS[-1]:
            targets["tempo"][index] = torch.tensor(-((np.log(TEMPO_BINS / excerpt.tempo) / 0.04) ** 2)).softmax(dim=0)
    return targets


def _where_known(losses: Tensor, known: Tensor) -> Tensor:
    """The mean over known rows, damped when a batch has few."""
    return (losses * known).sum() / (known.sum() + 2)


def _regression(predicted: Tensor, target: Tensor) -> Tensor:
    losses = F.smooth_l1_loss(predicted, target.nan_to_num().to(predicted.dtype), reduction="none")
    return _where_known(losses.mean(dim=-1), ~target[..., 0].isnan())


def _attribute_loss(heard: Heard, target: dict[str, Tensor]) -> Tensor:
    tempo = F.cross_entropy(heard.tempo, target["tempo"].nan_to_num(), reduction="none")
    total = 0.2 * _where_known(tempo, ~target["tempo"][:, 0].isnan())
    for logits, truth, weight in ((heard.instruments, target["instruments"], 1.5), (heard.voice, target["voice"], 0.3)):
        losses = F.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), reduction="none")
        total = total + weight * _where_known(losses.mean(dim=1), ~truth[:, 0].isnan())
    return total


def _margin(copy: Excerpt) -> float:
    """In deviations. Audiobox already charges for bad sound, but hardly for bad composition."""
    return 0.3 + 0.7 * copy.strength if copy.flaw in TRAINED_DAMAGE else 1.2 + 0.8 * copy.strength


def _pair_loss(heard: Heard, batch: list[Excerpt], partners: list[int]) -> Tensor:
    """`batch` holds the clean excerpts, then copies of those at `partners`."""

    def column(values: list[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=heard.flaw.device)

    count = len(batch) - len(partners)
    clean, copies = batch[:count], batch[count:]
    gap = heard.quality[partners] - heard.quality[count:]
    margin, twin = column([_margin(copy) for copy in copies]), column([copy.twin for copy in copies])
    ranking = _where_known(F.softplus(3 * (margin - gap)) / 3, 1 - twin) + _where_known(gap.abs(), twin)
    trust = column([_TRUST.get(excerpt.origin, 0) for excerpt in clean])
    non_music = column([excerpt.origin == "non_music" for excerpt in clean])
    unearned = _where_known(heard.penalty[:count], trust) + 0.02 * heard.penalty.square().mean()
    return ranking + 0.5 * unearned + 0.5 * _where_known((heard.quality[:count] - _NON_MUSIC_QUALITY).relu(), non_music)


def _with_any_resampler(mel: Tensor, rng: Generator) -> Tensor:
    """Resamplers roll off differently above 10.5 kHz, so the last bands must not matter."""
    slopes = torch.tensor(rng.exponential(0.15, len(mel)) * (rng.random(len(mel)) < 0.4)).float()
    edge = mel[:, :, -_EDGE_BANDS:]
    edge.sub_(slopes[:, None, None] * torch.arange(_EDGE_BANDS) ** 2 / 3).clamp_(min=_QUIETEST)
    return mel


def teach_listening(
    audio: AudioNetwork,
    hearing: Hearing,
    mels: MelStore,
    excerpts: list[Excerpt],
    steps: int,
    learning_rate: float,
    checkpoint: Path | None,
) -> None:
    excerpts = [excerpt for excerpt in excerpts if excerpt.flaw in FLAWS]
    device, groups = best_device(), families(excerpts)
    targets = _targets(hearing, excerpts, max(mels.lengths) // FRAMES_PER_STEP)
    lengths = np.array([min(mels.lengths[excerpts[index].mel] for index in family) for family in groups])
    # Labels from the large teacher are scarce, so the excerpts that have them come round more often.
    appeal = np.array([1.0 + 1.5 * bool(excerpt.aesthetics) for excerpt in excerpts])
    family_appeal = np.array([appeal[family].mean() + appeal[family[0]] for family in groups])
    scaffold = nn.ModuleDict(
        {
            "embedding": nn.Linear(audio.output_width, _COMPONENTS),
            "steps": nn.Linear(audio.step_width, _COMPONENTS),
            "flaws": nn.Linear(audio.output_width, len(FLAWS)),
        }
    )
    for parameter in scaffold.parameters():
        nn.init.zeros_(parameter)  # so that a network that is already trained is not shaken
    model = nn.ModuleList([audio, hearing, scaffold]).to(device).train()

    def loss(rng: Generator) -> Tensor:
        frames = min(int(rng.choice(_CROP_FRAMES)), int(np.median(lengths)) // FRAMES_PER_STEP * FRAMES_PER_STEP)
        odds = family_appeal * (lengths >= frames)
        chosen = rng.choice(len(groups), FAMILIES_PER_BATCH, p=odds / odds.sum())
        starts = rng.integers(0, lengths[chosen] - frames + 1)
        partners = [position for position, family in enumerate(chosen) if len(groups[family]) > 1]
        others = [groups[chosen[position]][1:] for position in partners]
        rows = [groups[family][0] for family in chosen] + [
            int(rng.choice(o, p=appeal[o] / appeal[o].sum())) for o in others
        ]
        starts, batch = np.concatenate([starts, starts[partners]]), [excerpts[row] for row in rows]
        mel = mels.batch(np.array([excerpt.mel for excerpt in batch]), starts, frames)
        mel = _with_any_resampler(mel, rng).to(device)
        with mixed_precision(device):
            vectors, step_vectors = audio(mel)
            predicted_steps = scaffold["steps"](step_vectors).float()
        vectors, heard = vectors[:, 0], hearing(vectors[:, 0])
        target = {name: values[rows].to(device) for name, values in targets.items()}
        positions = torch.tensor((starts[:, None] + FRAMES_PER_STEP // 2) // FRAMES_PER_STEP) + torch.arange(
            frames // FRAMES_PER_STEP
        )
        step_target = target["steps"][
            torch.arange(len(rows))[:, None], positions.clamp(max=target["steps"].shape[1] - 1)
        ]
        flaws = torch.tensor([FLAWS.index(excerpt.flaw) for excerpt in batch], device=device)
        return (
            1.5 * _regression(heard.aesthetics, target["aesthetics"])
            + 1.5 * _regression(heard.aesthetics[:, -1:], target["aesthetics"][:, -1:])
            + 2.0 * _regression(scaffold["embedding"](vectors), target["embedding"])
            + 2.0 * _regression(predicted_steps, step_target)
            + 3.0 * _regression(torch.cat([heard.tags, heard.tag_embedding], dim=1), target["tags"])
            + 0.3 * F.cross_entropy(scaffold["flaws"](vectors), flaws)
            + _attribute_loss(heard, target)
            + _pair_loss(heard, batch, partners)
        )

    fit("Training the audio network", model, loss, steps, learning_rate, checkpoint, hidden_layers=audio)
    model.cpu()
