"""Families in which a voice sings or speaks over a backing, and only the voice is damaged."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.windows import load_mono
from tiny_eval.bench.signals import voices
from tiny_eval.bench.signals.damage import RATE
from tiny_eval.bench.signals.sung_songs import Song, accompanied, sung_songs
from tiny_eval.clip import Clip
from tiny_eval.export.corpus.recipe import Excerpt, Family, Work

_MIXES_PER_WINDOW = 10  # lone singers are scarce
_COPIES = 3


def _family(song: Song, rng: Generator) -> Family:
    known: dict[str, Any] = {"voice": True, "prompt": "", "lyrics": "", "origin": "mixed"}
    family = [Excerpt(song.voice + song.backing, known | {"teach": bool(rng.random() < 0.5)})]
    for flaw in rng.choice(list(voices.VOICE_DAMAGE), _COPIES, replace=False).tolist():
        strength = round(rng.uniform(song.mildest, 1), 2)
        fields = {"flaw": flaw, "strength": strength, "teach": bool(rng.random() < 0.1)}
        damaged = voices.with_damaged_voice(song.voice, song.backing, flaw, strength, rng)
        family.append(Excerpt(damaged, known | fields))
    return family


def sung_families(clip: Clip, backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    return (_family(song, rng) for song in sung_songs(clip, backings, _MIXES_PER_WINDOW, rng))


def spoken_families(clips: list[Clip], backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    speech = np.concatenate([load_mono(clip, FrontEnd(max_seconds=10)) for clip in clips])
    if len(speech) > 4 * RATE:
        yield from (_family(song, rng) for song in accompanied(speech[: 12 * RATE], backings, 2, rng))
