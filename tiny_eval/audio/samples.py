"""Blocks of samples: what every decoder yields, and the rules that all of them share."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tiny_eval.audio import limits
from tiny_eval.audio.excerpts import Excerpts, Span
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError

Samples = NDArray[np.float32]

BLOCK_FRAMES = 2**16  # a stereo block fits the L2 cache
CUT_OFF = "cut_off"
DAMAGED = "damaged"


class Block(NamedTuple):
    channels: list[Samples] | Samples  # [channels][frames], as views where that spares a copy; full scale is 1
    sample_rate: float
    excerpt: int = 0  # of a sampled clip: which excerpt it belongs to


def check_limits(clip: Clip, channels: int, sample_rate: float, total_seconds: float) -> None:
    if channels > limits.MAX_CHANNELS:
        raise TinyEvalError(f"{clip.name}: has {channels} channels; the limit is {limits.MAX_CHANNELS}, so mix it down")
    if not limits.MIN_SAMPLE_RATE <= sample_rate <= limits.MAX_SAMPLE_RATE:
        raise TinyEvalError(
            f"{clip.name}: the sample rate is {sample_rate:g} Hz; "
            f"it must be from {limits.MIN_SAMPLE_RATE} to {limits.MAX_SAMPLE_RATE}"
        )
    if min(total_seconds, clip.end_time or total_seconds) - clip.start_time > limits.MAX_AUDIO_SECONDS:
        hours = limits.MAX_AUDIO_SECONDS / 3600
        raise TinyEvalError(f"{clip.name}: is longer than the limit of {hours:g} hours; give start_time and end_time")


def clip_span(clip: Clip) -> Span:
    return clip.start_time, clip.end_time or float("inf")


def wanted_spans(clip: Clip, excerpts: Excerpts | None, stated_seconds: float) -> list[Span]:
    """What to decode of a source that states that length."""
    return excerpts.expect(stated_seconds) if excerpts else [clip_span(clip)]


def frames_within(times: Span, sample_rate: float, frames: int, elapsed: float = 0.0) -> tuple[int, int]:
    """The part of `frames`, which begin `elapsed` seconds in, that lies between those times."""
    start, stop = (round(min(max((time - elapsed) * sample_rate, 0), frames)) for time in times)
    return start, stop


def to_float(samples: NDArray[np.generic]) -> Samples:
    """Interleaved channels stay so, since numpy converts only consecutive values with SIMD."""
    if samples.dtype == np.float32:
        return cast(Samples, samples)
    with np.errstate(over="ignore"):  # what overflows is refused as not finite
        floats = samples.astype(np.float32)
    if samples.dtype.kind != "f":
        floats *= 2.0 ** (1 - 8 * samples.itemsize)
    return floats - 1 if samples.dtype.kind == "u" else floats


def rechunk(blocks: Iterable[Samples], size: int, overlap: int = 0) -> Iterator[Samples]:
    """Chunks of `size` samples, then any remainder. Each begins with the last `overlap` of the one before."""
    chunk, filled = np.empty(size, np.float32), 0
    for block in blocks:
        while len(block):
            taken = min(len(block), size - filled)
            chunk[filled : filled + taken] = block[:taken]
            block, filled = block[taken:], filled + taken
            if filled == size:
                yield chunk
                shared, chunk, filled = chunk[size - overlap :], np.empty(size, np.float32), overlap
                chunk[:overlap] = shared
    if filled > overlap:
        yield chunk[:filled]
