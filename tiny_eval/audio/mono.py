"""Bring decoded blocks to one channel at a front end's rate."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.resample import RESAMPLERS
from tiny_eval.audio.samples import BLOCK_FRAMES, Block, Samples
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError

_CANCELLED_POWER = 0.2  # channels cancel when their sum keeps less than this share of the loudest one's power
_MAX_AMPLITUDE = 2.0**32  # floats that hold unscaled 32-bit integers pass; squaring much more overflows


def _channel_mean(channels: list[Samples] | Samples) -> Samples:
    if len(channels) == 1:
        return np.ascontiguousarray(channels[0])
    total: Samples = channels[0] + channels[1]  # mean(axis=0) is thirty times slower on interleaved samples
    for index in range(2, len(channels)):
        total += channels[index]
    total *= 1 / len(channels)
    return total


def _power(samples: Samples) -> float:
    return float(samples.dot(samples))


def _without_cancelling(channels: list[Samples] | Samples, power_of_sum: float) -> list[Samples] | None:
    """If the channels cancel each other, they with the opposed ones inverted."""
    # One interleaved channel is slow to measure. All of them at once are quick, and none is louder than that.
    is_interleaved = isinstance(channels, np.ndarray) and channels.flags.f_contiguous
    if is_interleaved and power_of_sum >= _CANCELLED_POWER * _power(np.ravel(channels, "F")):
        return None
    # Two channels cancel only if they are as loud as each other.
    loudest = max(channels, key=_power) if len(channels) > 2 else channels[0]
    if not power_of_sum < _CANCELLED_POWER * _power(loudest):
        return None
    return [-channel if channel @ loudest < 0 else channel for channel in channels]


def _downmix(clip: Clip, block: Block, front_end: FrontEnd) -> Samples:
    channels = block.channels
    with np.errstate(invalid="ignore", over="ignore"):
        mono = _channel_mean(channels)
        if not (power := _power(mono)) < _MAX_AMPLITUDE**2 * BLOCK_FRAMES:
            raise TinyEvalError(f"{clip.name}: holds samples that are NaN, infinite or absurdly large; render it again")
        may_cancel = len(channels) > 1 and front_end.downmix == "phase_safe"
        inverted = may_cancel and _without_cancelling(channels, power * len(channels) ** 2)
    return _channel_mean(inverted) if inverted else mono


def to_mono(clip: Clip, decoded: Iterable[Block], front_end: FrontEnd) -> Iterator[Samples]:
    """No block is empty."""
    for rate, run in groupby(decoded, key=lambda block: block.sample_rate):
        blocks: Iterator[Samples] = (_downmix(clip, block, front_end) for block in run)
        if rate != front_end.sample_rate:
            blocks = RESAMPLERS[front_end.resampler](blocks, rate, front_end)
        yield from filter(len, blocks)
