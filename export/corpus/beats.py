"""Metronomes and drum machines, whose tempo is plain."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from tiny_eval.audio.samples import Samples
from tiny_eval.bench.signals import damage, synth
from tiny_eval.export.corpus import recipe
from tiny_eval.export.corpus.recipe import Excerpt, Family, Work

_STEPS = np.arange(32)  # sixteenth notes: two bars


def _click(rng: Generator) -> Samples:
    times = np.arange(damage.RATE // 5) / damage.RATE
    tone = np.sin(2 * np.pi * 2 ** rng.uniform(5.7, 12) * times)
    sound = damage.at_level(damage.coloured_noise(len(times), rng.random(), rng), 1) if rng.random() < 0.4 else tone
    return (sound * np.exp(-times * 2 ** rng.uniform(4.5, 9))).astype(np.float32)


def metronome_families(work: Work, rng: Generator) -> Iterator[Family]:
    """With nothing between the clicks, each click is a beat, at any tempo."""
    bpm, click = float(np.exp(rng.uniform(np.log(48), np.log(200)))), _click(rng)
    downbeat = rng.choice([1, 1, 1.6]) * (click if rng.random() < 0.7 else _click(rng))
    samples, bar = np.zeros(recipe.WINDOW + len(click), np.float32), rng.choice([3, 4, 4])
    for beat, start in enumerate(np.arange(0, recipe.WINDOW, 60 / bpm * damage.RATE).astype(int)):
        samples[start : start + len(click)] += click if beat % bar else downbeat
    yield [Excerpt(samples[: recipe.WINDOW], {"voice": False, "bpm": round(bpm, 2)})]


def drum_machine_families(work: Work, rng: Generator) -> Iterator[Family]:
    """The snare falls on beats two and four, or the kick on every beat. A bass may play between the beats."""
    bpm, is_dance = float(np.exp(rng.uniform(np.log(64), np.log(176)))), rng.random() < 0.3
    bpm = rng.uniform(96, 150) if is_dance else bpm
    extra_kicks = (rng.random(len(_STEPS)) < rng.choice([0, 0.1, 0.25])) & (_STEPS % 2 == 0)
    period, phase = [(2, 0), (2, 0), (4, 2), (4, 0), (1, 0)][rng.integers(5 if bpm < 140 else 4)]
    bass = (_STEPS % 4 == 2) & is_dance & (rng.random() < 0.7)
    parts = [
        (synth.KICK, _STEPS % 4 == 0 if is_dance else (_STEPS % 8 == 0) | extra_kicks),
        (synth.SNARE, (_STEPS % 8 == 4) & (not is_dance or rng.random() < 0.7)),
        (synth.HAT, _STEPS % period == phase),
        (int(rng.integers(30, 46)), bass),
    ]
    notes, seconds = [], recipe.WINDOW / damage.RATE
    for pitch, pattern in parts:
        level, starts = rng.uniform(0.4, 1), np.flatnonzero(np.resize(pattern, int(seconds * bpm / 15))) * 15 / bpm
        notes += [synth.Note(start, 20 / bpm, pitch, synth.BASS, level) for start in starts]
    samples = synth.render(notes, seconds, damage.RATE, rng, rng.uniform(0, 0.3))
    yield [Excerpt(samples, {"voice": False, "bpm": round(bpm, 2)})]
