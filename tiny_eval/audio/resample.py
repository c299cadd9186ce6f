"""Bring blocks of mono samples to a front end's rate, with the resampler that it names."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.polyphase import Polyphase
from tiny_eval.audio.samples import Samples
from tiny_eval.errors import TinyEvalError

_MAX_PHASES = 1024  # the usual rates need 320 at most
_designed = lru_cache(16)(Polyphase)


def _polyphase(blocks: Iterable[Samples], source_rate: float, front_end: FrontEnd) -> Iterator[Samples]:
    """From 44.1 kHz, this takes a third of soxr's time, and 70% of what FFmpeg's takes with the same filter."""
    inputs, seconds = float(source_rate).as_integer_ratio()
    outputs = front_end.sample_rate * seconds
    common = math.gcd(inputs, outputs)
    if outputs // common > _MAX_PHASES:
        return _soxr(blocks, source_rate, front_end)
    return _designed(inputs // common, outputs // common)(blocks)


def _soxr(blocks: Iterable[Samples], source_rate: float, front_end: FrontEnd) -> Iterator[Samples]:
    """A sharp filter, for teachers and for odd rates."""
    import soxr

    stream = soxr.ResampleStream(source_rate, front_end.sample_rate, 1, dtype="float32")
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def _resampy(blocks: Iterable[Samples], source_rate: float, front_end: FrontEnd) -> Iterator[Samples]:
    """torchaudio's default filter, which CMI-RM uses: soxr's sharper one moves its scores by up to 0.14."""
    try:
        import resampy
    except ImportError:
        raise TinyEvalError("this bundle resamples with resampy; run `pip install resampy`") from None
    wanted = source_rate * ((front_end.max_seconds or float("inf")) + 1)
    kept, length = [], 0
    for block in blocks:
        kept.append(block)
        if (length := length + len(block)) > wanted:
            break
    # resampy rounds the length down and torchaudio up; the zeros are what both assume past the end.
    samples = np.concatenate([*kept, np.zeros(int(source_rate / front_end.sample_rate) + 1, np.float32)])
    options = {"filter": "sinc_window", "num_zeros": 6, "precision": 12, "rolloff": 0.99, "window": np.hanning}
    resampled = resampy.resample(samples, source_rate, front_end.sample_rate, parallel=False, **options)
    yield resampled[: int(np.ceil(length * front_end.sample_rate / source_rate))]


RESAMPLERS = {"polyphase": _polyphase, "soxr": _soxr, "resampy": _resampy}
