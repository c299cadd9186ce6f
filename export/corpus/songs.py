"""Families in which a voice sings or speaks over a backing, and only the voice is damaged."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import soxr
from numpy.random import Generator

from tiny_eval.audio.decode import decode
from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.samples import Samples
from tiny_eval.audio.windows import load_mono
from tiny_eval.bench.signals import damage, voices
from tiny_eval.bench.signals.damage import RATE, rms
from tiny_eval.bench.signals.rooms import room
from tiny_eval.clip import Clip
from tiny_eval.export.corpus.recipe import WINDOW, Excerpt, Family, Work

_MIXES_PER_WINDOW = 10  # lone singers are scarce
_MOST_WINDOWS = 4
_CANDIDATES = 3
_COPIES = 3
_MOST_BLOCKS = 160  # about four minutes


def _passage(clip: Clip, rng: Generator) -> Samples:
    """Long enough to fill a window after it has been sped up."""
    return load_mono(clip, FrontEnd(max_seconds=rng.uniform(13, 40)))[-12 * RATE :]


def _family(voice: Samples, backing: Samples, mildest: float, rng: Generator) -> Family:
    known: dict[str, Any] = {"voice": True, "prompt": "", "lyrics": "", "origin": "mixed"}
    family = [Excerpt(voice + backing, known | {"teach": bool(rng.random() < 0.5)})]
    for flaw in rng.choice(list(voices.VOICE_DAMAGE), _COPIES, replace=False).tolist():
        strength = round(rng.uniform(mildest, 1), 2)
        fields = {"flaw": flaw, "strength": strength, "teach": bool(rng.random() < 0.1)}
        family.append(Excerpt(voices.with_damaged_voice(voice, backing, flaw, strength, rng), known | fields))
    return family


def _accompanied(voice: Samples, backings: list[Clip], count: int, rng: Generator) -> Iterator[Family]:
    for _ in range(count):
        passages = (_passage(backings[index], rng) for index in rng.integers(len(backings), size=_CANDIDATES))
        if audible := [passage for passage in passages if len(passage) >= RATE and rms(passage) > 1e-3]:
            in_room = room(rng, rng.choice([0, 0.15, 0.35]))
            varied = in_room(damage.transposed(voice, rng.uniform(-2.5, 2.5))[:WINDOW])
            yield _family(varied, voices.backing_for(varied, audible, rng), 0, rng)


def _centre_families(clip: Clip, rng: Generator) -> Iterator[Family]:
    """The estimate leaves part of the voice in the backing, so the mildest damage would not be heard."""
    with closing(decode(clip, [])) as decoded:
        blocks = list(islice(decoded, _MOST_BLOCKS))
    if any(len(block.channels) != 2 for block in blocks):
        return
    left, right = (
        soxr.resample(np.concatenate([block.channels[side] for block in blocks]), blocks[0].sample_rate, RATE)
        for side in range(2)
    )
    margin = 20 * RATE if len(left) > 60 * RATE else 0  # songs open and close without voice
    room = max(0, len(left) - WINDOW - 2 * margin)
    for start in margin + rng.integers(room + 1, size=min(_MOST_WINDOWS, 1 + room // (2 * WINDOW))):
        channels = left[start : start + WINDOW], right[start : start + WINDOW]
        mix, lead = (channels[0] + channels[1]) / 2, voices.centre_lead(*channels)
        if rms(channels[0] - channels[1]) > 0.25 * rms(mix) and rms(lead) > 0.3 * rms(mix):
            yield _family(lead, mix - lead, 0.3, rng)


def sung_families(clip: Clip, backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    """A recording counts as a lone voice only if it is one from end to end: a song's intro may be a lone guitar."""
    whole = load_mono(clip, FrontEnd(max_seconds=120))
    if len(whole) < 4 * RATE:
        return
    if not voices.is_unaccompanied(whole):
        yield from _centre_families(clip, rng)
        return
    for start in np.linspace(0, max(0, len(whole) - 12 * RATE), min(_MOST_WINDOWS, 1 + len(whole) // (12 * RATE))):
        if rms(voice := whole[int(start) : int(start) + 12 * RATE]) > 0.5 * rms(whole):
            yield from _accompanied(voice, backings, _MIXES_PER_WINDOW, rng)


def spoken_families(clips: list[Clip], backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    speech = np.concatenate([load_mono(clip, FrontEnd(max_seconds=10)) for clip in clips])
    if len(speech) > 4 * RATE:
        yield from _accompanied(speech[: 12 * RATE], backings, 2, rng)
