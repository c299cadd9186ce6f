"""Weak composers: Markov chains fitted to a piece. They keep its key, sound and note values, and lose its sense."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from tiny_eval.export.corpus.scores import SECONDS, Notes, Score, excerpt

_SAME_ONSET_SECONDS = 0.04


def _chords(notes: Notes) -> tuple[list[Notes], np.ndarray]:
    """Notes grouped by onset, and the time from each group to the next."""
    notes = np.sort(notes, order="start")
    chords = np.split(notes, np.flatnonzero(np.diff(notes["start"]) > _SAME_ONSET_SECONDS) + 1)
    gaps = np.diff([chord["start"][0] for chord in chords])
    return chords, np.append(gaps, np.median(gaps) if len(gaps) else 1.0).clip(max=1.5)


def _chain(notes: Notes, forgetfulness: float, rng: Generator) -> Notes:
    """After each chord it may jump to anywhere that the piece has a chord with about the same top note."""
    chords, gaps = _chords(notes)
    tops = np.array([chord["pitch"].max() for chord in chords])
    played, time, index = [], 0.0, int(rng.integers(len(chords)))
    while time < SECONDS:
        played.append(chord := chords[index].copy())
        chord["start"] += time - chord["start"][0]
        if rng.random() < forgetfulness:
            index = int(rng.choice(np.flatnonzero(np.abs(tops - tops[index]) <= 2)))
        time += gaps[index] if rng.random() > forgetfulness / 3 else rng.choice(gaps)
        index = (index + 1) % len(chords)
    return np.concatenate(played)


def rambling(passage: Score, strength: float, rng: Generator) -> Score:
    """Every chord is the composer's, but not their order."""
    return excerpt(replace(passage, notes=_chain(passage.notes, 0.3 + 0.6 * strength, rng)), 0)


def noodling(passage: Score, strength: float, rng: Generator) -> Score:
    """Each part, or each hand, rambles on without listening to the others."""
    notes = passage.notes
    layers = notes["part"] if len(set(notes["part"])) > 1 else notes["pitch"] > np.median(notes["pitch"])
    chains = [_chain(notes[layers == layer], 0.15 + 0.5 * strength, rng) for layer in np.unique(layers)]
    return excerpt(replace(passage, notes=np.concatenate(chains)), 0)


def aimless(passage: Score, strength: float, rng: Generator) -> Score:
    """The rhythm stays, and notes stray to nearby ones of the same scale, so that no figure ever returns."""
    score = excerpt(passage, 0)
    notes, scale = score.notes, np.unique(passage.notes["pitch"][passage.pitched])
    strays = score.pitched & (rng.random(len(notes)) < 0.4 + 0.6 * strength)
    degrees = np.searchsorted(scale, notes["pitch"]) + rng.choice([-3, -2, -1, 1, 2, 3], len(notes))
    notes["pitch"] = np.where(strays, scale[degrees.clip(0, len(scale) - 1)], notes["pitch"])
    return score


COMPOSERS: dict[str, Callable[[Score, float, Generator], Score]] = {
    composer.__name__: composer for composer in (rambling, noodling, aimless)
}


def performer(rng: Generator) -> Callable[[Score], Score]:
    """A player's rubato, swells and pedal, for both sides of a pair: expression must not be taken for a flaw."""
    depth, swell, pedal = rng.choice([0, rng.uniform(0.03, 0.2)]), rng.uniform(0, 25), rng.choice([0, 0, 0.3, 0.8])
    pace, phase = 2 * np.pi / rng.uniform(2.5, 8), rng.uniform(0, 7)

    def perform(score: Score) -> Score:
        notes = score.notes.copy()
        angle = pace * notes["start"] + phase
        notes["start"] += depth / pace * (np.sin(angle) - np.sin(phase))
        notes["length"] += pedal * score.pitched
        notes["velocity"] = (notes["velocity"] - swell * (1 + np.cos(angle)) / 2).clip(20, 127)
        return replace(score, notes=notes)

    return perform
