"""Labels from the open audio teachers, Audiobox Aesthetics, musicnn and Whisper, through the cache."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.audio.samples import Samples
from tiny_eval.audio.windows import Window
from tiny_eval.export.cache import LabelCache, Labels
from tiny_eval.export.hardware import best_device, fast_dtype, teacher_dtype
from tiny_eval.export.teachers import audiobox
from tiny_eval.export.teachers.musicnn import Musicnn
from tiny_eval.export.teachers.whisper import WhisperEncoder
from tiny_eval.io.cache import cache_folder
from tiny_eval.model.fingerprint import digest
from tiny_eval.model.session import Array

STEPS_PER_SECOND = 5  # at which the teachers' frames are kept
_FRAMES_PER_STEP = 50 // STEPS_PER_SECOND


def _steps(frames: Tensor) -> Array:
    return F.avg_pool1d(frames.T, min(_FRAMES_PER_STEP, len(frames)), ceil_mode=True).T.half().cpu().numpy()


class OpenTeachers:
    """A teacher is loaded only when a label is missing from the cache."""

    def __init__(self) -> None:
        self._cache = LabelCache()
        self._device = best_device()

    @cached_property
    def _audiobox(self) -> audiobox.Audiobox:
        return audiobox.Audiobox(teacher_dtype(self._device)).to(self._device)

    @cached_property
    def _whisper(self) -> WhisperEncoder:
        return WhisperEncoder(teacher_dtype(self._device)).to(self._device)

    @cached_property
    def musicnn(self) -> Musicnn:
        return Musicnn(cache_folder(), self._device, fast_dtype(self._device))

    def _at_16k(self, samples: Samples, sample_rate: int) -> Tensor:
        return torch.from_numpy(soxr.resample(samples, sample_rate, audiobox.SAMPLE_RATE)).to(self._device)

    @torch.inference_mode()
    def aesthetics(self, window: Samples, sample_rate: int) -> Labels:
        """`scores` [AXES] and `frames` [steps, WIDTH] for up to 10 s."""

        def compute() -> Labels:
            scores, frames = self._audiobox.label(self._at_16k(window, sample_rate))
            return {"scores": scores.cpu().numpy(), "frames": _steps(frames)}

        return self._cache.fetch("audiobox", digest(window), compute)

    @torch.inference_mode()
    def speech(self, window: Samples, sample_rate: int) -> Labels:
        """Whisper's `frames` [steps, width], and a `summary` of each layer: mean, deviation and mean change."""

        def compute() -> Labels:
            layers = self._whisper.label(self._at_16k(window, sample_rate))
            summary = torch.cat([layers.mean(dim=1), layers.std(dim=1), layers.diff(dim=1).abs().mean(dim=1)])
            return {"summary": summary.flatten().half().cpu().numpy(), "frames": _steps(layers.mean(dim=0))}

        return self._cache.fetch("whisper", digest(window), compute)

    @torch.inference_mode()
    def tags(self, window: Samples, sample_rate: int) -> Labels:
        """`logits` [100] and `embedding` [400]."""

        def compute() -> Labels:
            logits, embedding = self.musicnn.label(self._at_16k(window, sample_rate))
            return {"logits": logits.cpu().numpy(), "embedding": embedding.half().cpu().numpy()}

        return self._cache.fetch("musicnn", digest(window), compute)

    def enjoyment_and_quality(self, windows: Iterable[Window], sample_rate: int) -> float:
        """CE + PQ, as a length-weighted mean over windows."""
        rated = [(self.aesthetics(window.samples, sample_rate)["scores"], window.fresh_seconds) for window in windows]
        enjoyment, _, _, quality = np.average(
            [scores for scores, _ in rated], axis=0, weights=[weight for _, weight in rated]
        )
        return float(enjoyment + quality)
