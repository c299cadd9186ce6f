"""Make audio sound as if it had been recorded somewhere else, which makes it no better and no worse."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import signal

from tiny_eval.audio.samples import Samples
from tiny_eval.bench.signals import damage
from tiny_eval.bench.signals.damage import RATE, at_level, rms


def room(rng: Generator, wet: float) -> Callable[[Samples], Samples]:
    """A mild equaliser and reverb, to be applied alike to a whole family."""
    gains = 10 ** (rng.normal(0, 2.5, 6) / 20)
    times = np.arange(int(RATE * rng.uniform(0.4, 1.8))) / RATE
    tail = damage.coloured_noise(len(times), 0.3, rng) * np.exp(-6.9 * times / times[-1]) * (times > 0.015)
    response = (tail * wet / np.sqrt(np.sum(tail**2)) + (times == 0)).astype(np.float32)

    def apply(samples: Samples) -> Samples:
        reverberant = signal.fftconvolve(samples, response)[: len(samples)]
        coloured = damage.filtered(reverberant, lambda f: np.interp(f, [60, 250, 800, 2500, 6000, 12000], gains))
        return at_level(coloured, rms(samples))

    return apply


def other_studio(rng: Generator) -> Callable[[Samples], Samples]:
    """A strong equaliser, a room and an overdriven amplifier."""
    gains, in_room, drive = 10 ** (rng.normal(0, 6, 8) / 20), room(rng, rng.uniform(0, 0.7)), rng.uniform(0.5, 4)
    octaves = np.linspace(5, 13.5, len(gains))  # above 1 Hz

    def apply(samples: Samples) -> Samples:
        coloured = in_room(damage.filtered(samples, lambda hertz: np.interp(np.log2(hertz + 1), octaves, gains)))
        return np.tanh(drive * coloured / np.abs(coloured).max())

    return apply
