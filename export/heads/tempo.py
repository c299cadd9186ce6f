"""Train the tempo head to choose, among the tempi that fit a clip's onsets, the one that its row states."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from tiny_eval.bench.datasets.annotations import listed_bpm
from tiny_eval.export.heads.dataset import Track
from tiny_eval.export.student.tempo_head import TempoHead
from tiny_eval.export.trainer import fit
from tiny_eval.model import tempo
from tiny_eval.model.session import Array
from tiny_eval.model.wishes import read_wishes

_CROP_SECONDS = (10, 20, 30, 30, 60, 240)
_CROPS_OF_A_RECORDING = 16  # recordings with a tempo are few, and renders many
_SPEED_OCTAVES = 0.2  # the onsets are also read this much faster or slower
_STEPS, _BATCH = 1500, 256
_INPUT_NOISE = 0.1
_MEMBERS = 3  # single networks disagree on close calls


def stated_bpm(item: Track) -> float | None:
    tempi = [part.bpm[0] for part in read_wishes(item.recording.prompt).parts if part.bpm and part.wanted]
    return listed_bpm(item.recording.fields) or next(iter(tempi), None)


def _examples(tracks: list[Track], frame_rate: float, rng: Generator) -> Iterator[tuple[Array, Array, Array]]:
    """For each crop whose candidates hold the stated tempo: their features, their prior logits, and which it is."""
    for item in tracks:
        if not (bpm := stated_bpm(item)) or (envelope := item.encoding.onsets) is None:
            continue
        is_recording = item.recording.fields.get("origin") == "recorded"
        for _ in range(_CROPS_OF_A_RECORDING if is_recording else 2):
            frames, speed = (
                int(rng.choice(_CROP_SECONDS) * frame_rate),
                2 ** rng.uniform(-_SPEED_OCTAVES, _SPEED_OCTAVES),
            )
            start = rng.integers(max(1, len(envelope) - frames))
            found = tempo.candidates(envelope[start : start + frames], frame_rate * speed)
            right = np.abs(found.tempi / (bpm * speed) - 1) < tempo.TOLERANCE
            if right.any():
                padding = (0, tempo.CANDIDATES - len(right))
                priors = np.pad(tempo.prior_logits(found), padding, constant_values=-1e3)
                yield np.pad(found.features, (padding, (0, 0))), priors.astype(np.float32), np.pad(right, padding)


def train_tempo_head(tracks: list[Track], frame_rate: float, seed: int) -> TempoHead | None:
    """None where no row states a tempo."""
    if not (examples := list(_examples(tracks, frame_rate, np.random.default_rng(seed)))):
        return None
    features, priors, right = (torch.tensor(np.array(part)) for part in zip(*examples, strict=True))

    def train(member: int) -> TempoHead:
        torch.manual_seed(seed + member)
        head = TempoHead()

        def loss(rng: Generator) -> Tensor:
            rows = rng.integers(len(features), size=_BATCH)
            noisy = features[rows] + _INPUT_NOISE * torch.randn(_BATCH, 1, tempo.FEATURES)
            logits = (priors[rows] + head(noisy)[..., 0]).log_softmax(dim=1)
            surprise = -logits.masked_fill(~right[rows], -1e3).logsumexp(dim=1).mean()
            return surprise + 3e-4 * sum(weight.square().sum() for weight in head.parameters() if weight.dim() > 1)

        fit("Training the tempo head", head, loss, min(_STEPS, len(examples)), 1e-2)
        return head

    return TempoHead.mean([train(member) for member in range(_MEMBERS)])
