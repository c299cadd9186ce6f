"""Train the audio encoder on the open teachers' labels, and on which side of a pair is worse."""

from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.bench.signals.damage import TRAINED_DAMAGE
from tiny_eval.bench.signals.voices import VOICE_DAMAGE
from tiny_eval.export.corpus import composer
from tiny_eval.export.corpus.improvise import COMPOSERS
from tiny_eval.export.corpus.scores import TRAINED_FLAWS
from tiny_eval.export.data.mel_store import MelStore
from tiny_eval.export.hardware import best_device, mixed_precision
from tiny_eval.export.student.attributes import AttributeHead
from tiny_eval.export.student.audio_encoder import FRAMES_PER_STEP, AudioEncoder
from tiny_eval.export.trainer import fit
from tiny_eval.export.training.excerpts import Excerpt, families
from tiny_eval.export.training.losses import (
    attribute_loss,
    ranking_loss,
    regression_loss,
)
from tiny_eval.export.training.targets import COMPONENTS, SPEECH_COMPONENTS, Targets

FAMILIES_PER_BATCH = 24
FLAWS = ["", *TRAINED_DAMAGE, *TRAINED_FLAWS, *COMPOSERS, composer.FLAW, *VOICE_DAMAGE]
_CROP_STEPS = (10, 20, 20, 23, 26, 26, 31, 39, 39)
_FAINT = ("voice_lost_bandwidth", "voice_codec", "voice_dropouts")  # a backing masks much of these
_EDGE_BANDS = 7
_ESTIMATE_WEIGHT = 0.7
_QUIETEST = FrontEnd().standardised_floor


def _random_equaliser(mel: Tensor, like: list[int], rng: Generator) -> Tensor:
    """A decibel or two of tone must not matter, nor the last bands, where resamplers roll off differently.

    Each crop gets the curve that was drawn for the row in `like`.
    """
    count, _, bands = mel.shape
    curves = F.interpolate(torch.tensor(rng.normal(0, 0.06, (count, 1, 7))), bands, mode="linear", align_corners=True)
    slopes = torch.tensor(rng.normal(-0.01, 0.025, (count, 1, 1)) * (rng.random((count, 1, 1)) < 0.6))
    curves[:, :, -_EDGE_BANDS:] += slopes * torch.arange(_EDGE_BANDS) ** 2
    return mel.add_(curves[like].float() * (mel > _QUIETEST)).clamp_(min=_QUIETEST)


def train_audio_encoder(
    audio: AudioEncoder,
    attributes: AttributeHead,
    mels: MelStore,
    excerpts: list[Excerpt],
    steps: int,
    learning_rate: float,
    checkpoint: Path | None,
) -> None:
    excerpts = [excerpt for excerpt in excerpts if excerpt.flaw in FLAWS]
    device, groups = best_device(), families(excerpts)
    targets = Targets(attributes, excerpts, mels.front_end)
    lengths = np.array([min(mels.lengths[excerpts[index].mel] for index in family) for family in groups])
    # Labels from the teachers are scarce, so the excerpts that have them come round more often, as faint flaws do.
    sampling_weights = np.array([1.0 + bool(e.aesthetics) + bool(e.speech) + 2 * (e.flaw in _FAINT) for e in excerpts])
    family_weights = np.array([sampling_weights[family].mean() + sampling_weights[family[0]] for family in groups])
    auxiliary_heads = nn.ModuleDict(
        {
            "embedding": nn.Linear(audio.output_width, COMPONENTS),
            "steps": nn.Linear(audio.step_width, COMPONENTS + SPEECH_COMPONENTS),
            "flaws": nn.Linear(audio.output_width, len(FLAWS)),
        }
    )
    for parameter in auxiliary_heads.parameters():
        nn.init.zeros_(parameter)  # so that a network that is already trained is not shaken
    model = nn.ModuleList([audio, attributes, auxiliary_heads]).to(device).train()

    def loss(rng: Generator) -> Tensor:
        """A batch is a crop of each chosen family's clean excerpt, then the same span of one copy from each."""
        frames = FRAMES_PER_STEP * min(int(rng.choice(_CROP_STEPS)), int(np.median(lengths)) // FRAMES_PER_STEP)
        odds = family_weights * (lengths >= frames)
        chosen = rng.choice(len(groups), FAMILIES_PER_BATCH, p=odds / odds.sum())
        starts = rng.integers(0, lengths[chosen] - frames + 1)
        partners = [position for position, family in enumerate(chosen) if len(groups[family]) > 1]
        others = [groups[chosen[position]][1:] for position in partners]
        rows = [groups[family][0] for family in chosen] + [
            int(rng.choice(o, p=sampling_weights[o] / sampling_weights[o].sum())) for o in others
        ]
        starts, batch = np.concatenate([starts, starts[partners]]), [excerpts[row] for row in rows]
        mel = mels.batch(np.array([excerpt.mel for excerpt in batch]), starts, frames)
        # A flawed copy shares its clean excerpt's tone, so that a faint flaw is all that tells them apart.
        like = [*range(len(chosen)), *(row if batch[row].twin else p for row, p in enumerate(partners, len(chosen)))]
        mel = _random_equaliser(mel, like, rng).to(device)
        with mixed_precision(device):
            vectors, step_vectors = audio(mel)
            predicted_steps = auxiliary_heads["steps"](step_vectors).float()
        vectors, predicted = vectors[:, 0], attributes(vectors[:, 0])
        target = {name: values.to(device) for name, values in targets.of_crops(rows, starts, frames).items()}
        flaws = torch.tensor([FLAWS.index(excerpt.flaw) for excerpt in batch], device=device)
        embedding = auxiliary_heads["embedding"](vectors)

        def like_audiobox(scores: Tensor, mean: Tensor) -> Tensor:
            both = regression_loss(predicted.aesthetics, scores) + regression_loss(
                predicted.aesthetics[:, -1:], scores[:, -1:]
            )
            return 1.5 * both + 2.0 * regression_loss(embedding, mean)

        return (
            like_audiobox(target["aesthetics"], target["embedding"])
            + _ESTIMATE_WEIGHT * like_audiobox(*target["estimates"].tensor_split([-COMPONENTS], dim=1))
            + 6.0 * regression_loss(predicted_steps[..., :COMPONENTS], target["steps"])
            + 3.0 * regression_loss(predicted_steps[..., COMPONENTS:], target["speech"])
            + 3.0 * regression_loss(torch.cat([predicted.tags, predicted.tag_embedding], dim=1), target["tags"])
            + 0.3 * F.cross_entropy(auxiliary_heads["flaws"](vectors), flaws)
            + attribute_loss(predicted, target)
            + ranking_loss(predicted, batch, partners)
        )

    fit("Training the audio encoder", model, loss, steps, learning_rate, checkpoint, hidden_layers=audio)
    model.cpu()
