"""Log-mel spectrograms in numpy. Training and scoring both call `log_mel`."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tiny_eval.audio.front_end import FrontEnd

Floats = NDArray[np.float32]

SILENT_POWER = 1e-6  # added to a window's mean band power, so that levelling cannot blow dither up into noise
_DECIBELS_PER_NAT = 10 / math.log(10)
_FRAMES_PER_STEP = 100  # numpy plans its transform again at every call, and with more BLAS would wake its threads
_BANDS_PER_GROUP = 16
_UFUNC_BUFFER = 1024  # numpy copies frames into its buffer before it windows them, unless a frame is the longer


def band_edges(front_end: FrontEnd) -> NDArray[np.float64]:
    """In Hz; band i rises from edge i, peaks at i + 1 and ends at i + 2."""
    steps, nyquist = np.linspace(0, 1, front_end.mel_bands + 2), front_end.sample_rate / 2
    if front_end.mel_scale == "htk":
        return 700 * np.expm1(steps * np.log1p(nyquist / 700))
    mels = steps * (15 + 27 * np.log(nyquist / 1000) / np.log(6.4))  # linear up to 1 kHz, which is 15 mels
    return np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))


def mel_filters(front_end: FrontEnd) -> Floats:
    """[FFT bins, bands]."""
    edges = band_edges(front_end)
    hertz = np.fft.rfftfreq(front_end.fft_size, 1 / front_end.sample_rate)
    filters = np.empty((front_end.mel_bands, len(hertz)), np.float32)
    for band, (low, peak, high) in enumerate(zip(edges, edges[1:], edges[2:], strict=False)):
        height = 1 if front_end.mel_scale == "htk" else 2 / (high - low)
        filters[band] = np.interp(hertz, (low, peak, high), (0, height, 0))
    return filters.T


@cache
def hann(size: int) -> Floats:
    """The periodic window."""
    return np.hanning(size + 1)[:-1].astype(np.float32)


@cache
def _filter_groups(front_end: FrontEnd) -> list[tuple[slice, slice, Floats]]:
    """The filter bank is 99% zeros. Its diagonal blocks take a tenth of the work, too little for BLAS to thread."""
    filters = mel_filters(front_end)
    groups = []
    for first in range(0, front_end.mel_bands, _BANDS_PER_GROUP):
        bands = slice(first, first + _BANDS_PER_GROUP)
        used = np.flatnonzero(filters[:, bands].any(axis=1))
        bins = slice(used[0], used[-1] + 1)
        groups.append((bins, bands, filters[bins, bands].copy()))
    return groups


def _frames(samples: Floats, size: int, hop: int) -> Floats:
    """A view, [len(samples) // hop, size], of frames centred on every hop, with reflected ends."""
    half = size // 2
    if len(samples) > half:  # np.pad takes three times as long, but can reflect more than once
        padded = np.concatenate([samples[half:0:-1], samples, samples[-2 : -half - 2 : -1]])
    else:
        padded = np.pad(samples, half, mode="reflect")
    strides = hop * padded.itemsize, padded.itemsize
    return np.ndarray((len(samples) // hop, size), padded.dtype, padded, strides=strides)


def mel_power(samples: Floats, front_end: FrontEnd) -> Floats:
    """[len(samples) // hop, bands]."""
    size, groups = front_end.fft_size, _filter_groups(front_end)
    frames = _frames(samples, size, front_end.hop)
    mel = np.empty((len(frames), front_end.mel_bands), np.float32)
    # With the default norm numpy would compute in float64. The window undoes this one's division by `size`.
    window, windowed = hann(size) * size, np.empty((_FRAMES_PER_STEP, size), np.float32)
    with np.errstate():  # restores the buffer size
        np.setbufsize(_UFUNC_BUFFER)
        for first in range(0, len(frames), _FRAMES_PER_STEP):
            step, bands_of_step = frames[first : first + _FRAMES_PER_STEP], mel[first : first + _FRAMES_PER_STEP]
            spectra = np.fft.rfft(np.multiply(step, window, out=windowed[: len(step)]), norm="forward")
            parts = spectra.view(np.float32).ravel()  # real and imaginary in turn
            np.square(parts, out=parts)  # np.abs would take square roots
            power = np.add(parts[::2], parts[1::2], out=windowed.ravel()[: spectra.size]).reshape(spectra.shape)
            for bins, bands, weights in groups:
                np.matmul(power[:, bins], weights, out=bands_of_step[:, bands])
    return mel


def log_mel(samples: Floats, front_end: FrontEnd) -> Floats:
    """One window's standardised decibels, [frames, bands]."""
    mel = mel_power(samples, front_end)
    level = float(np.einsum("ij->", mel)) / mel.size + SILENT_POWER if front_end.level == "per_window" else 1.0
    # Without AVX-512, numpy's natural logarithm is four times as fast as its log10.
    np.log(mel.clip(level * 10 ** (front_end.floor_db / 10), np.inf, out=mel), out=mel)
    mel -= math.log(level) + front_end.mean_db / _DECIBELS_PER_NAT
    mel *= _DECIBELS_PER_NAT / front_end.deviation_db
    return mel
