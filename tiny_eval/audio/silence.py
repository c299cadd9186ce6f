"""Measure a clip's level and offset, which say what counts as silence in it. export/onnx/waveform.py mirrors this.

Silence lies 80 dB below the clip's level. Over the range in which music is usually mastered, that level is taken to be
full scale, so that ordinary files are heard as the models were trained to hear them. A clip outside the range is first
scaled into it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiny_eval.audio.samples import Samples

# An amplitude is half the distance from the lowest sample to the highest, so an offset adds nothing to it.
DITHER = (0.5 / 2**15, 2.5 / 2**15)  # the amplitudes of 16-bit dither, plain or shaped, once it is resampled
USUAL_AMPLITUDES = (0.03, 4.0)
QUIETEST_DITHERED = 0.002  # from here up, dither lies far enough below the music to stay silence
SCALED_AMPLITUDE = 0.7
EDGE_SECONDS = 0.1  # where an offset starts and stops, codecs and resamplers ring for up to this long
OVERSHOOT = 1.2  # of that ringing, as a multiple of the offset
STEADY_SECONDS = 0.5  # a level that is held this long, just inside an edge, is an offset
LARGE_MEAN = 0.05  # of the amplitude. Recordings have smaller means of their own, which the models expect to hear


class Level(NamedTuple):
    threshold: float  # samples this near to 0, or to an offset, are silence
    gain: float = 1.0
    offsets: tuple[float, ...] = ()
    inside_edges: range = range(0)  # sample positions; only needed with offsets

    def audible(self, samples: Samples, position: int) -> NDArray[np.bool_]:
        """Which of `samples`, the first of which is at `position` in the clip, are not silence."""
        audible = np.abs(samples) > self.threshold
        if self.offsets:
            for offset in self.offsets:
                audible &= np.abs(samples - offset) > self.threshold
            ringing = OVERSHOOT * max(map(abs, self.offsets)) + self.threshold
            first, last = (max(0, edge - position) for edge in (self.inside_edges.start, self.inside_edges.stop))
            for edge in (slice(first), slice(last, None)):
                audible[edge] &= np.abs(samples[edge]) > ringing
        return audible

    def nearest_offset(self, value: float) -> float:
        return min((0.0, *self.offsets), key=lambda offset: abs(value - offset))

    def corrected(self, window: Samples) -> Samples:
        """An offset may be in the silence alone, as A-law's is, so a window loses only one that its mean is near."""
        if self.offsets:
            window = window - self.nearest_offset(float(window.mean()))
        return window if self.gain == 1 else window * self.gain


class _Range(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, samples: Samples) -> "_Range":
        """On blocks of this size, `min` and `max` take longer to set up than to run."""
        return cls(samples.item(samples.argmin()), samples.item(samples.argmax()))

    @property
    def amplitude(self) -> float:
        return (self.high - self.low) / 2

    def widened(self, other: "_Range") -> "_Range":
        return _Range(min(self.low, other.low), max(self.high, other.high))


class LevelMeter:
    """Sees each block once, while it is in the CPU's cache, and keeps only the two ends."""

    def __init__(self, sample_rate: int, threshold: float) -> None:
        self._threshold = threshold
        self._edge = round(EDGE_SECONDS * sample_rate)
        self._end = self._edge + round(STEADY_SECONDS * sample_rate)
        self._length, self._sum = 0, 0.0
        self._head = self._tail = np.zeros(0, np.float32)  # the first and the last `_end` samples
        self._inside = _Range(np.inf, -np.inf)  # of the samples that are in neither edge
        self._unmeasured = self._head  # past the first edge, but perhaps in the last

    def add(self, block: Samples) -> None:
        edge, end = self._edge, self._end
        if self._length < end:
            self._head = np.concatenate([self._head, block[: end - self._length]])
        self._tail = block[-end:] if len(block) >= end else np.concatenate([self._tail, block])[-end:]
        fresh = block[max(0, edge - self._length) :]
        if len(fresh) < edge:
            self._unmeasured = np.concatenate([self._unmeasured, fresh])
        else:  # so that a block takes one measurement, it waits until the next shows that it is not the last
            self._measure(self._unmeasured)
            self._unmeasured = fresh
        if len(self._unmeasured) > len(block) + edge:
            self._measure_before_last_edge()
        self._length += len(block)
        self._sum += float(np.einsum("i->", block))  # twice as fast as sum()

    def _measure(self, samples: Samples) -> None:
        if len(samples):
            self._inside = self._inside.widened(_Range.of(samples))

    def _measure_before_last_edge(self) -> None:
        self._measure(self._unmeasured[: -self._edge])
        self._unmeasured = self._unmeasured[-self._edge :]

    def level(self) -> Level:
        """Of the whole clip, after its last block."""
        self._measure_before_last_edge()
        edge, whole = self._edge, self._inside
        ends: list[_Range] = []
        offsets: list[float] = []
        if self._length < edge + self._end:  # too short to tell an offset from sound
            whole = _Range.of(np.concatenate([self._head, self._tail, np.zeros(1, np.float32)]))
        else:
            ends = [_Range.of(self._head[edge:]), _Range.of(self._tail[:-edge])]
            threshold = self._threshold / _gain(whole.amplitude, ends)
            offsets = [(end.low + end.high) / 2 for end in ends if end.amplitude <= threshold < max(-end.low, end.high)]
            mean = self._sum / self._length
            if not offsets and abs(mean) > max(LARGE_MEAN * whole.amplitude, threshold):
                offsets = [mean]
            if not offsets:
                whole = whole.widened(_Range.of(self._head[:edge])).widened(_Range.of(self._tail[-edge:]))
        if whole.amplitude <= DITHER[1]:
            return Level(np.inf)
        gain = _gain(whole.amplitude, ends)
        inside_edges = range(edge, self._length - edge) if offsets else range(0)
        return Level(self._threshold / gain, gain, tuple(offsets), inside_edges)


def _gain(amplitude: float, ends: list[_Range]) -> float:
    dithered = any(DITHER[0] <= end.amplitude <= DITHER[1] for end in ends)
    quietest = QUIETEST_DITHERED if dithered else USUAL_AMPLITUDES[0]
    is_usual = quietest <= amplitude <= USUAL_AMPLITUDES[1]
    return 1.0 if is_usual or amplitude <= DITHER[1] else SCALED_AMPLITUDE / amplitude
