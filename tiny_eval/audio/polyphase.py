"""The students' resampler: a Kaiser-windowed sinc, applied as a few small matrix products.

The filter is no longer than a mel spectrogram needs. From 44.1 kHz to 24 it is flat within 0.5 dB to 10 kHz, and what
folds back there is 44 dB down.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from tiny_eval.audio.samples import Samples, rechunk

_KAISER_BETA = 6.0
_CUTOFF = 0.97  # of the target's Nyquist frequency
_LOBES_DOWN = 8  # on each side
_LOBES_UP = 32  # going up, the filter's edge lies among the heard bands, where images would pass for treble
_BAND_OUTPUTS = 16
_SERIAL_MULTIPLY_ADDS = 2**19 - 1  # OpenBLAS wakes its threads for a larger product


class Polyphase:
    """The samples are laid out in rows, each a whole number of the two rates' common period.

    One banded matrix then resamples every row, and only its nonzero bands are multiplied.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        """So many source samples become so many of the target's, in lowest terms. Memory grows with `outputs`."""
        ratio = outputs / inputs
        self._cutoff = min(1.0, _CUTOFF * ratio)
        self._reach = math.ceil((_LOBES_DOWN if ratio < 1 else _LOBES_UP) / self._cutoff)  # in source samples
        band_inputs = math.ceil(_BAND_OUTPUTS * inputs / outputs) + 2 * self._reach
        # BLAS reads a band in place only if its rows do not overlap.
        periods = math.ceil(band_inputs / inputs)
        if periods > 1:
            periods += -periods % _BAND_OUTPUTS
        self._row_inputs, self._row_outputs = periods * inputs, periods * outputs
        self._rows = _SERIAL_MULTIPLY_ADDS // (band_inputs * _BAND_OUTPUTS)
        self._bands = [self._band(first) for first in range(0, self._row_outputs, _BAND_OUTPUTS)]

    def _band(self, first: int) -> tuple[slice, slice, Samples]:
        """A row's inputs, the outputs from `first` on that they make, and the weights [inputs, outputs]."""
        outputs = slice(first, min(first + _BAND_OUTPUTS, self._row_outputs))
        centres = self._reach + np.r_[outputs] * self._row_inputs / self._row_outputs
        inputs = slice(int(centres[0]) - self._reach + 1, int(centres[-1]) + self._reach + 1)
        distances = np.r_[inputs][:, None] - centres
        inside = np.maximum(0, 1 - (distances / self._reach) ** 2)
        weights = np.sinc(self._cutoff * distances) * np.i0(_KAISER_BETA * np.sqrt(inside)) * (inside > 0)
        return inputs, outputs, (weights / weights.sum(axis=0)).astype(np.float32)

    def __call__(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        step, overlap, silence = self._row_inputs, 2 * self._reach, np.zeros(self._reach, np.float32)
        for chunk in rechunk(chain([silence], blocks, [silence]), self._rows * step + overlap, overlap):
            length = len(chunk) - overlap
            samples = np.pad(chunk, (0, -length % step)) if length % step else chunk
            count, strides = math.ceil(length / step), (step * chunk.itemsize, chunk.itemsize)
            rows: Samples = np.ndarray((count, step + overlap), np.float32, samples, strides=strides)
            resampled = np.empty((count, self._row_outputs), np.float32)
            for inputs, outputs, weights in self._bands:
                np.matmul(rows[:, inputs], weights, out=resampled[:, outputs])
            yield resampled.ravel()[: math.ceil(length * self._row_outputs / step)]
