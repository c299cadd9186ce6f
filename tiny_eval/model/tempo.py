"""Measure a clip's tempo from its onsets.

A comb over the onsets' autocorrelation finds the tempi that fit. They are multiples of each other, so a small network
chooses the one that a musician would count.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tiny_eval.model.session import Array, Runnable

PACES = {"slow": 90, "medium": 125, "fast": math.inf}  # each up to this many beats a minute
ONSET_BANDS = 4
_ONSET_FLOOR = -0.5  # in standardised log-mel: what lies 30 dB under a window's mean power makes no onset
_BAND_STARTS = (0, 12, 48, 104)  # mel bands: bass drum and bass, the middle, snares and attacks, cymbals
_GROUPS = np.repeat(np.eye(ONSET_BANDS, dtype=np.float32), np.diff([*_BAND_STARTS, 160]), axis=0)
_WITH_TOTAL = np.vstack([np.eye(ONSET_BANDS), np.ones(ONSET_BANDS)]).astype(np.float32)
_TEMPI = np.geomspace(42, 260, 914)  # beats a minute, 0.2% apart
CENTRE_BPM = 110
_OCTAVES = np.log2(_TEMPI[:, None] / CENTRE_BPM) ** [1, 2]  # two features of each tempo
_NO_PEAK = np.ones(15)  # beyond both ends of the comb, so that a slope up to an end is no peak
_COMB_BEATS = np.array([1, 2, 3, 4, 6, 8])
_COMB_WEIGHTS = np.array([1, 1, 0.3, 1, 0.2, 0.5]) / 4
_FEATURE_BEATS = np.array([1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 1, 3 / 2, 2, 3, 4, 6, 8])
_FEATURE_HARMONICS = np.array([1 / 4, 1 / 3, 1 / 2, 1, 2, 3, 4])
FEATURES = (ONSET_BANDS + 1) * (len(_FEATURE_BEATS) + len(_FEATURE_HARMONICS)) + 4
CANDIDATES = 10
_SEGMENT_FRAMES = 1024
_FFT_SIZE = 2 * _SEGMENT_FRAMES  # so that no lag wraps round
_LAGS_PER_FRAME = 4
_TREND_FRAMES = 41  # slower swells than this are not beats
_USUAL_BPM, _USUAL_OCTAVES = 115, 0.8  # the prior, for a bundle without a tempo head
TOLERANCE = 0.04  # tempi this near are the same
_LEAST_DEPTH = 0.3  # held tones flicker regularly from frame to frame, but by less than this
_CLEAR_PULSE = 0.1  # the comb's mean correlation
_CHANCE_PULSE = 2.6  # over the square root of the number of frames: what onsets at random times can reach


def onsets(mel: Array) -> Array:
    """One window's log-mel [frames, bands] -> how much it rises into each frame, [frames, ONSET_BANDS]."""
    audible = np.maximum(mel, _ONSET_FLOOR)
    rises = np.maximum(audible[1:], audible[:-1]) @ _GROUPS - audible[:-1] @ _GROUPS
    return np.concatenate([rises[:1], rises]).astype(np.float16)


class Candidates(NamedTuple):
    tempi: Array  # [CANDIDATES or fewer], in beats a minute
    strengths: Array  # of the comb, from 0 to 1, strongest first
    features: Array  # [candidates, FEATURES]
    depth: float  # the deviation of the onsets about their trend


class _Positions(NamedTuple):
    """Where each of _TEMPI shows in the autocorrelation and in the power spectrum."""

    comb_lags: Array  # [tempi, _COMB_BEATS]
    feature_lags: Array  # [tempi, _FEATURE_BEATS]
    bins: Array  # [5, tempi, _FEATURE_HARMONICS]: each harmonic's bin, and two on either side
    lag_frames: Array  # [lags]: each lag up to the longest of these, in frames


@lru_cache(1)
def _positions(frames_per_second: float) -> _Positions:
    beat_lags = 60 * frames_per_second * _LAGS_PER_FRAME / _TEMPI[:, None]
    comb, features = (np.rint(beat_lags * beats).astype(np.intp) for beats in (_COMB_BEATS, _FEATURE_BEATS))
    bins = np.rint(_TEMPI[:, None] / 60 * _FEATURE_HARMONICS / frames_per_second * _FFT_SIZE).astype(np.intp)
    lag_frames = np.arange(comb.max() + 1, dtype=np.float32) / _LAGS_PER_FRAME
    bins = bins + np.arange(-2, 3)[:, None, None]
    return _Positions(comb, features, np.minimum(bins, _FFT_SIZE - bins), lag_frames)  # too fast a harmonic folds back


def _detrended(envelope: Array) -> Array:
    """[frames, ONSET_BANDS] -> [ONSET_BANDS + 1, frames], less their moving means. The last row is for all bands."""
    bands = _WITH_TOTAL @ np.sqrt(np.maximum(envelope.T, 0, dtype=np.float32) + 1)
    last, reach = len(envelope) - 1, _TREND_FRAMES // 2
    mirrored = last - abs(last - abs(np.arange(-reach - 1, last + reach + 1)))  # np.pad takes five times as long
    sums = bands.take(mirrored, axis=1, mode="clip").cumsum(1, np.float64)
    bands -= (sums[:, _TREND_FRAMES:] - sums[:, :-_TREND_FRAMES]) / _TREND_FRAMES
    return bands


def _power_spectrum(bands: Array) -> Array:
    """[rows, frames] -> [rows, bins], summed over segments."""
    power = np.zeros((len(bands), _FFT_SIZE // 2 + 1), np.float32)
    for first in range(0, bands.shape[1], _SEGMENT_FRAMES):
        segment = _zero_padded(bands[:, first : first + _SEGMENT_FRAMES], _FFT_SIZE, np.float32)
        power += np.square(np.abs(np.fft.rfft(segment, norm="ortho")))  # with this norm it stays in float32
    return power


def _zero_padded(rows: Array, length: int, dtype: type) -> Array:
    """numpy transforms several rows at once, with SIMD, only if it does not have to pad them itself."""
    padded: Array = np.zeros((len(rows), length), dtype)
    padded[:, : rows.shape[1]] = rows
    return padded


def _peaks(comb: Array) -> Array:
    """The indices of the highest values that are also the highest within 15 on each side, which is 3% in tempo."""
    highest = np.concatenate([_NO_PEAK, comb, _NO_PEAK])
    for shift in (1, 2, 4, 7):  # each value becomes the highest of the 15 that start there
        highest = np.maximum(highest[:-shift], highest[shift:])
    (peaks,) = ((comb > highest[: len(comb)]) & (comb >= highest[-len(comb) :])).nonzero()
    return peaks[(-comb[peaks]).argsort(kind="stable")[:CANDIDATES]]


def candidates(envelope: Array, frames_per_second: float) -> Candidates:
    at, power = _positions(frames_per_second), _power_spectrum(_detrended(envelope))
    # A longer inverse transform gives the autocorrelation between frames too.
    size = _FFT_SIZE * _LAGS_PER_FRAME
    correlation = np.fft.irfft(_zero_padded(power, size // 2 + 1, np.complex64), size)[:, : len(at.lag_frames)]
    overlap = np.maximum(1 - at.lag_frames / min(len(envelope), _SEGMENT_FRAMES), 0.4)
    correlation = correlation / ((correlation[:, :1] + 1e-4) * overlap)

    comb = correlation[-1].take(at.comb_lags) @ _COMB_WEIGHTS
    peaks = _peaks(comb)
    strengths, totals = comb[peaks], power.sum(axis=1, keepdims=True)
    lines = power.take(at.bins[:, peaks], axis=1).max(axis=1) / (totals[..., None] / power.shape[1] + 1e-6)
    by_band = np.concatenate([2 * correlation.take(at.feature_lags[peaks], axis=1), np.log1p(lines) / 3], axis=2)

    features = np.empty((len(peaks), FEATURES), np.float32)
    features[:, :-4] = by_band.transpose(1, 0, 2).reshape(len(peaks), FEATURES - 4)
    features[:, -4:-2], features[:, -2] = _OCTAVES[peaks], strengths
    features[:, -1] = strengths / max([*strengths[:1], 1e-3])
    return Candidates(_TEMPI[peaks], strengths, features, math.sqrt(2 * totals.item(-1) / len(envelope)))


class Tempo(NamedTuple):
    bpm: float
    paces: dict[str, float]  # the probability of each of PACES


def prior_logits(found: Candidates) -> Array:
    """The tempo head learns a correction to these."""
    return 3 * (
        np.log(np.maximum(found.strengths, 0.01)) - 0.5 * (np.log2(found.tempi / _USUAL_BPM) / _USUAL_OCTAVES) ** 2
    )


def measure_tempo(envelope: Array, frames_per_second: float, head: Runnable | None) -> Tempo | None:
    """None where no pulse stands out."""
    if len(envelope) < 2 * frames_per_second:
        return None
    found = candidates(envelope, frames_per_second)
    clear = max(_CLEAR_PULSE, _CHANCE_PULSE / math.sqrt(len(envelope)))
    if found.depth < _LEAST_DEPTH or not len(found.tempi) or found.strengths[0] < clear:
        return None
    logits = (prior_logits(found) + (head.run({"candidates": found.features})["logits"][:, 0] if head else 0)).tolist()
    tempi, best = found.tempi.tolist(), max(logits)
    odds = dict.fromkeys(PACES, 0.0)
    for bpm, logit in zip(tempi, logits, strict=True):
        odds[next(pace for pace, fastest in PACES.items() if bpm <= fastest)] += math.exp(logit - best)
    total = sum(odds.values())
    return Tempo(tempi[logits.index(best)], {pace: value / total for pace, value in odds.items()})


def mismatch(tempo: Tempo | None, wished: tuple[float, float]) -> float:
    """0 within the wished range, rising to 1 a tenth outside it. Half or double counts a quarter; no pulse, a half."""
    if tempo is None:
        return 0.5

    def outside(bpm: float) -> float:
        error = max(wished[0] / bpm, bpm / wished[1]) - 1
        return min(max((error - TOLERANCE) / (0.1 - TOLERANCE), 0.0), 1.0)

    return min(outside(tempo.bpm), *(0.25 + 0.75 * outside(tempo.bpm * factor) for factor in (0.5, 2)))
