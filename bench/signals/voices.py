"""Put a lone voice over a backing, and damage the voice alone. Probes and training share these."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage, signal

from tiny_eval.audio.samples import Samples
from tiny_eval.bench.signals import damage
from tiny_eval.bench.signals.damage import RATE, at_level, rms

# From the name of the flaw to the damage that is done to the voice.
VOICE_DAMAGE = {
    f"voice_{kind}": kind
    for kind in ("clipping", "lost_bandwidth", "codec", "vocoder_smear", "separated", "dropouts", "warble", "detuning")
}
_FURTHEST_SHIFT = 3.0  # semitones
_BINS_PER_SEMITONE = 5
_VOICE_RANGE_HZ = (130, 220, 6000, 10_000)
_SIDE_WEIGHT = 3.0


def is_unaccompanied(samples: Samples) -> bool:
    """Of a recording that is known to be sung: a band would have a bass or a kick drum."""
    return rms(damage.filtered(samples, lambda hertz: 1.0 * (hertz < 90))) < 0.03 * rms(samples)


def _pitch_classes(samples: Samples) -> NDArray[np.floating]:
    """How strong each pitch class is, finely enough to tell the tuning; of mean 0 and length 1."""
    hertz, power = signal.welch(samples, RATE, nperseg=RATE, nfft=2 * RATE)
    inside, bins = (hertz > 130) & (hertz < 2000), 12 * _BINS_PER_SEMITONE
    classes = np.rint(bins * np.log2(hertz[inside])).astype(int) % bins
    strengths = np.bincount(classes, np.sqrt(power[inside]), bins) / np.bincount(classes, minlength=bins)
    return (strengths - strengths.mean()) / (strengths.std() * bins**0.5 + 1e-12)


def backing_for(voice: Samples, candidates: Sequence[Samples], rng: Generator) -> Samples:
    """The candidate that suits the voice's notes best once it is transposed, at a level that a mix might give it."""
    reach = round(_FURTHEST_SHIFT * _BINS_PER_SEMITONE)
    sung, shifts = _pitch_classes(voice), range(-reach, reach + 1)
    fits = np.array([[sung @ np.roll(played, shift) for shift in shifts] for played in map(_pitch_classes, candidates)])
    best, shift = divmod(int(fits.argmax()), len(shifts))
    backing = np.resize(damage.transposed(candidates[best], shifts[shift] / _BINS_PER_SEMITONE), len(voice))
    return at_level(backing, rms(voice) * 10 ** (rng.uniform(-6, 2) / 20))


def centre_lead(left: Samples, right: Samples) -> Samples:
    """A rough estimate of a stereo song's singer: what is in the centre, pitched, and within a voice's range."""
    middle, side = damage.stft((left + right) / 2), damage.stft((left - right) / 2)
    power, off_centre = (ndimage.uniform_filter(np.abs(part) ** 2, (5, 1)) + 1e-12 for part in (middle, side))
    broadband = np.exp(ndimage.uniform_filter(np.log(power), (1, 21)))  # between the partials, as drums are
    hertz = np.linspace(0, RATE / 2, middle.shape[1])
    share = (1 - _SIDE_WEIGHT * off_centre / power).clip(0) * (1 - broadband / power).clip(0)
    return damage.istft(middle * share * np.interp(hertz, _VOICE_RANGE_HZ, (0, 1, 1, 0)), len(left))


def with_damaged_voice(voice: Samples, backing: Samples, flaw: str, strength: float, rng: Generator) -> Samples:
    return damage.damaged(voice, VOICE_DAMAGE[flaw], strength, rng) + backing
