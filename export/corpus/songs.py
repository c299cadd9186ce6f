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

_MIXES_OF_SINGING, _MIXES_OF_SPEECH = 12, 4  # for each window; lone singers are scarce
_COPIES, _COPIES_OF_AN_ESTIMATE = 5, 3


def _family(song: Song, rng: Generator) -> Family:
    known: dict[str, Any] = {"voice": True, "prompt": "", "lyrics": "", "origin": "mixed"}
    family = [Excerpt(song.voice + song.backing, known | {"teach": bool(rng.random() < 0.5)})]
    copies = _COPIES_OF_AN_ESTIMATE if song.is_estimate else _COPIES
    for flaw in rng.choice(list(voices.VOICE_DAMAGE), copies, replace=False).tolist():
        strength = song.strength(rng)
        fields = {"flaw": flaw, "strength": strength, "teach": bool(rng.random() < 0.1)}
        damaged = voices.with_damaged_voice(song.voice, song.backing, flaw, strength, rng)
        family.append(Excerpt(damaged, known | fields))
    return family


def sung_families(clip: Clip, backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    return (_family(song, rng) for song in sung_songs(clip, backings, _MIXES_OF_SINGING, rng))


def reference_families(clip: Clip, backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    """A song's reference is often a lone singer. If it is a mix, it may have no voice at all."""
    return (_family(song, rng) for song in sung_songs(clip, backings, _MIXES_OF_SINGING, rng) if not song.is_estimate)


def spoken_families(clips: list[Clip], backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    speech = np.concatenate([load_mono(clip, FrontEnd(max_seconds=10)) for clip in clips])
    if len(speech) > 4 * RATE:
        yield from (_family(song, rng) for song in accompanied(speech[: 12 * RATE], backings, _MIXES_OF_SPEECH, rng))
