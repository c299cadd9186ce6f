"""Ways to make a recording worse, and ways to change it that should not matter. Probes and training share them.

Every function takes mono samples at RATE and keeps their length. Strength runs from 0 (just audible) to 1 (severe).
The tools themselves are transparent (band-limited interpolation, an invertible STFT, equal-power splices),
so the flaw is all that tells the two sides of a pair apart.
"""

import io
from collections.abc import Callable

import av
import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, ndimage, signal

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.mel import hann
from tiny_eval.audio.samples import Samples
from tiny_eval.audio.windows import load_mono
from tiny_eval.clip import Clip

RATE = FrontEnd.sample_rate
_MP3_DELAY = 1105  # samples, of LAME and the decoder together
Damage = Callable[[Samples, float, Generator], Samples]

_STFT_SIZE = 1024
_SPLICE = RATE // 50


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.mean(np.square(samples)))) + 1e-9


def at_level(samples: NDArray[np.floating], level: float) -> Samples:
    return np.asarray(samples * (level / rms(samples.astype(np.float32))), np.float32)


def _between(mild: float, severe: float, strength: float) -> float:
    return float(mild * (severe / mild) ** strength)


def _fit(samples: Samples, length: int) -> Samples:
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


def _mixed(samples: Samples, other: NDArray[np.floating], decibels_below: float) -> Samples:
    return samples + at_level(other, rms(samples) * 10 ** (-decibels_below / 20))


def filtered(samples: Samples, gain: Callable[[NDArray[np.float32]], NDArray[np.floating]]) -> Samples:
    """A zero-phase filter, from its gain at each frequency in Hz."""
    size = fft.next_fast_len(len(samples), real=True)
    hertz = fft.rfftfreq(size, 1 / RATE).astype(np.float32)
    return fft.irfft(fft.rfft(samples, size) * gain(hertz).astype(np.float32), size)[: len(samples)]


def stft(samples: Samples) -> NDArray[np.complex64]:
    padded = np.pad(samples, _STFT_SIZE)
    return fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, _STFT_SIZE)[:: _STFT_SIZE // 4] * hann(_STFT_SIZE))


def istft(spectrum: NDArray[np.complexfloating], length: int) -> Samples:
    quarters = (fft.irfft(spectrum.astype(np.complex64)) * hann(_STFT_SIZE) / 1.5).reshape(len(spectrum), 4, -1)
    total = np.zeros((len(spectrum) + 3, _STFT_SIZE // 4), np.float32)
    for index in range(4):
        total[index : index + len(spectrum)] += quarters[:, index]
    return total.ravel()[_STFT_SIZE : _STFT_SIZE + length]


def _played_at(samples: Samples, semitones: NDArray[np.floating]) -> Samples:
    """Play like a tape whose speed varies; `semitones` has one value for each sample."""
    positions = np.cumsum(2 ** (semitones / 12), dtype=np.float64)
    positions *= (len(samples) - 1) / positions[-1]
    dense = soxr.resample(samples, RATE, 8 * RATE, "LQ")
    return dense[np.rint(positions * 8).astype(int)]


def spliced(samples: Samples, pieces: list[tuple[int, int]]) -> Samples:
    """Join (start, length) pieces of `samples` with short equal-power crossfades."""
    source = np.pad(samples, (0, max(length for _, length in pieces) + _SPLICE), mode="reflect")
    fade = np.sin(np.linspace(0, np.pi / 2, _SPLICE, dtype=np.float32))
    joined, position = np.zeros(sum(length for _, length in pieces) + _SPLICE, np.float32), 0
    for start, length in pieces:
        piece = source[start : start + length + _SPLICE].copy()
        piece[:_SPLICE] *= fade
        piece[-_SPLICE:] *= fade[::-1]
        joined[position : position + len(piece)] += piece
        position += length
    return _fit(joined, len(samples))


def cuts(length: int, shortest: float, longest: float, rng: Generator) -> list[tuple[int, int]]:
    """(start, length) pieces that cover `length` samples, each of a random number of seconds."""
    lengths = (rng.uniform(shortest, longest, int(length / RATE / shortest) + 1) * RATE).astype(int)
    starts = np.cumsum(lengths) - lengths
    return [(int(start), int(size)) for start, size in zip(starts, lengths, strict=True) if start < length]


def encode(samples: Samples, sample_rate: int, codec: str, bit_rate: int) -> bytes:
    """A real file in `mp3`, `aac` (as M4A) or `opus` (as Ogg); `samples` is [frames] or [channels, frames]."""
    channels, buffer = np.ascontiguousarray(np.atleast_2d(samples)), io.BytesIO()
    if codec == "mp3":  # PyAV 19.2's MP3 encoder fails on most stereo input
        # libsndfile spreads its levels, from 0 to 1, over the bit rates of the MPEG version that has this sample rate.
        highest, lowest = (320_000, 32_000) if sample_rate >= 32_000 else (160_000, 8_000)
        level = min((highest - bit_rate) / (highest - lowest), 0.999)
        soundfile.write(buffer, channels.T, sample_rate, format="MP3", bitrate_mode="CONSTANT", compression_level=level)
        return buffer.getvalue()
    encoder, container = {"aac": ("aac", "ipod"), "opus": ("libopus", "ogg")}[codec]
    layout = "mono" if len(channels) == 1 else "stereo"
    with av.open(buffer, "w", format=container) as output:
        stream = output.add_stream(encoder, rate=sample_rate, layout=layout, bit_rate=bit_rate)
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = sample_rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def through_mp3(samples: Samples, bit_rate: int) -> Samples:
    headroom = 2 * float(np.abs(samples).max()) + 1e-9
    file = encode(samples / headroom, RATE, "mp3", bit_rate)
    decoded = load_mono(Clip(file), FrontEnd())
    # At the lowest bit rates a frame is too small for the tag that tells a decoder to drop the codec's delay.
    delay = _MP3_DELAY if len(decoded) > len(samples) else 0
    return _fit(decoded[delay:], len(samples)) * headroom


def coloured_noise(length: int, slope: float, rng: Generator) -> Samples:
    """White at slope 0, pink at 0.5, brown at 1."""
    return filtered(rng.standard_normal(length, np.float32), lambda hertz: (hertz + 40) ** -slope)


def noise(samples: Samples, strength: float, rng: Generator) -> Samples:
    return _mixed(samples, coloured_noise(len(samples), rng.uniform(0, 0.5), rng), 24 - 21 * strength)


def clipping(samples: Samples, strength: float, rng: Generator) -> Samples:
    ceiling = np.quantile(np.abs(samples[::7]), 1 - _between(0.12, 0.7, strength)) + 1e-6
    return np.clip(samples, -ceiling, ceiling).astype(np.float32)


def lost_bandwidth(samples: Samples, strength: float, rng: Generator) -> Samples:
    """The cut lies below where the recording's own spectrum ends, or nobody could hear it."""
    hertz, power = signal.welch(samples[: 10 * RATE], RATE, nperseg=512, noverlap=0)
    top = max(hertz[power >= power.max() * 1e-4].max(), 1500)
    high, low = min(top, 9000) * _between(0.55, 0.16, strength), rng.choice([1, _between(150, 500, strength)])
    order = rng.choice([6, 12, 30])
    return filtered(samples, lambda f: 1 / (1 + np.minimum(f / high, 8) ** order) / (1 + (low / (f + 1)) ** 4))


def codec(samples: Samples, strength: float, rng: Generator) -> Samples:
    return through_mp3(samples, 16_000 if strength < 0.5 else 8_000)


def vocoder_smear(samples: Samples, strength: float, rng: Generator) -> Samples:
    """Magnitudes blurred and phases scattered, as by a weak vocoder."""
    spectrum = stft(samples)
    blur = (1 + 2 * int(rng.integers(2 + int(3 * strength))), 1 + 2 * int(rng.integers(2 + int(strength))))
    scatter = rng.standard_normal(spectrum.shape, np.float32) * _between(0.8, 2.5, strength)
    phase = np.angle(spectrum) + scatter
    return istft(ndimage.uniform_filter(np.abs(spectrum), blur) * (np.cos(phase) + 1j * np.sin(phase)), len(samples))


def separated(samples: Samples, strength: float, rng: Generator, backing: Samples | None = None) -> Samples:
    """What a source separator leaves: holes in the spectrum, musical noise and traces of the `backing`."""
    if backing is None:
        backing = spliced(samples, [(len(samples) // 2, len(samples))])[::-1]
    wanted, other = (
        stft(samples),
        stft(at_level(np.resize(backing, len(samples)), rms(samples) * rng.uniform(0.4, 1.2))),
    )
    error = ndimage.uniform_filter(rng.standard_normal(wanted.shape, np.float32), tuple(rng.integers(1, 9, 2)))
    error *= _between(1.0, 4.0, strength) / error.std()
    evidence = np.log((np.abs(wanted) + 1e-6) / (np.abs(other) + 1e-6)) + error - rng.uniform(0, 1 + 2 * strength)
    return istft((wanted + other) * (1 + np.tanh(evidence * rng.uniform(0.5, 3))) / 2, len(samples))


def dropouts(samples: Samples, strength: float, rng: Generator) -> Samples:
    gain = np.ones(len(samples), np.float32)
    for start in rng.integers(0, len(samples), 1 + int(len(samples) / RATE * _between(0.4, 2.5, strength))):
        gain[start : start + int(RATE * rng.uniform(0.04, 0.1 + 0.2 * strength))] = 0
    return samples * ndimage.uniform_filter1d(gain, int(rng.integers(1, 200)))


def warble(samples: Samples, strength: float, rng: Generator) -> Samples:
    phase = np.arange(len(samples), dtype=np.float32) * (2 * np.pi * _between(0.7, 7, rng.random()) / RATE)
    return _played_at(samples, _between(0.35, 1.2, strength) * np.sin(phase + rng.uniform(0, 7)))


def hum(samples: Samples, strength: float, rng: Generator) -> Samples:
    phase = np.arange(len(samples)) * (rng.choice([50, 60]) / RATE) % 1
    return _mixed(samples, np.exp(-phase * 60) + 0.2 * np.sin(2 * np.pi * phase), 16 - 14 * strength)


def bit_crush(samples: Samples, strength: float, rng: Generator) -> Samples:
    step, hold = rms(samples) * _between(0.25, 1.2, strength), 2 + int(3 * strength)
    return np.repeat(np.round(samples[::hold] / step) * step, hold)[: len(samples)].astype(np.float32)


def detuning(samples: Samples, strength: float, rng: Generator) -> Samples:
    """Every second or so the tuning glides somewhere else."""
    pieces = cuts(len(samples), 0.4, 1.4, rng)
    offsets = rng.uniform(0.4, 1, len(pieces)) * _between(0.35, 0.9, strength) * (-1) ** np.arange(len(pieces))
    curve = np.repeat(offsets.astype(np.float32), [length for _, length in pieces])[: len(samples)]
    return _played_at(samples, ndimage.uniform_filter1d(curve, RATE // 20))


def transposed(samples: Samples, semitones: float) -> Samples:
    """Pitch and speed change together, and so does the length."""
    return soxr.resample(samples, RATE * 2 ** (semitones / 12), RATE)


def clashing_layers(samples: Samples, strength: float, rng: Generator) -> Samples:
    """Under the music runs the same music in another key and tempo."""
    other = np.resize(transposed(samples, rng.choice([-1, 1]) * rng.choice([1, 1.5, 2.5, 6])), len(samples))
    return _mixed(samples, np.roll(other, int(rng.integers(len(samples)))), 7 - 7 * strength)


def shuffled(samples: Samples, strength: float, rng: Generator) -> Samples:
    """Pieces cut without regard to the beat, in another order."""
    longest = _between(1.3, 0.4, strength)
    pieces = cuts(len(samples), longest / 2, longest, rng)
    return spliced(samples, [pieces[index] for index in rng.permutation(len(pieces))])


def stuck_loop(samples: Samples, strength: float, rng: Generator) -> Samples:
    length = min(int(RATE * _between(2.0, 0.25, strength) * rng.uniform(0.9, 1.1)), len(samples) // 4)
    start = int(rng.uniform(0.02, 0.3) * len(samples))
    return spliced(samples, [(0, start)] * (rng.random() < 0.6) + [(start, length)] * (len(samples) // length + 1))


def reversal(samples: Samples, strength: float, rng: Generator) -> Samples:
    return samples[::-1].copy()


TRAINED_DAMAGE: dict[str, Damage] = {
    damage.__name__: damage
    for damage in (
        *(noise, clipping, lost_bandwidth, codec, vocoder_smear, separated, dropouts, warble),
        *(detuning, clashing_layers, shuffled, stuck_loop, reversal),
    )
}
UNSEEN_DAMAGE: dict[str, Damage] = {damage.__name__: damage for damage in (hum, bit_crush)}
DAMAGE = TRAINED_DAMAGE | UNSEEN_DAMAGE


def damaged(samples: Samples, kind: str, strength: float, rng: Generator) -> Samples:
    """At the original's level, so that loudness gives nothing away."""
    return at_level(DAMAGE[kind](samples, strength, rng), rms(samples))
