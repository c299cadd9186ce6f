"""Windows of songs whose voice and backing are apart, made from sung recordings. Probes and training share them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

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

_WINDOW = FrontEnd().window_samples
_MOST_WINDOWS = 4
_CANDIDATES = 3
_MOST_BLOCKS = 160  # about four minutes
_MILDEST_IN_A_MIX = 0.3


class Song(NamedTuple):
    voice: Samples
    backing: Samples
    is_estimate: bool = False  # taken from a mix, where part of the voice stays in the backing

    def strength(self, rng: Generator) -> float:
        """Of some damage to the voice that can be heard."""
        return round(rng.uniform(_MILDEST_IN_A_MIX * self.is_estimate, 1), 2)


def _passage(clip: Clip, rng: Generator) -> Samples:
    """Long enough to fill a window after it has been sped up."""
    return load_mono(clip, FrontEnd(max_seconds=rng.uniform(13, 40)))[-12 * RATE :]


def accompanied(voice: Samples, backings: Sequence[Clip], count: int, rng: Generator) -> Iterator[Song]:
    for _ in range(count * bool(backings)):
        passages = (_passage(backings[index], rng) for index in rng.integers(len(backings), size=_CANDIDATES))
        if audible := [passage for passage in passages if len(passage) >= RATE and rms(passage) > 1e-3]:
            in_room = room(rng, rng.choice([0, 0.15, 0.35]))
            varied = in_room(damage.transposed(voice, rng.uniform(-2.5, 2.5))[:_WINDOW])
            yield Song(varied, voices.backing_for(varied, audible, rng))


def _taken_apart(clip: Clip, rng: Generator) -> Iterator[Song]:
    with closing(decode(clip, [])) as decoded:
        blocks = list(islice(decoded, _MOST_BLOCKS))
    if any(len(block.channels) != 2 for block in blocks):
        return
    left, right = (
        soxr.resample(np.concatenate([block.channels[side] for block in blocks]), blocks[0].sample_rate, RATE)
        for side in range(2)
    )
    margin = 20 * RATE if len(left) > 60 * RATE else 0  # songs open and close without voice
    spare = max(0, len(left) - _WINDOW - 2 * margin)
    for start in margin + rng.integers(spare + 1, size=min(_MOST_WINDOWS, 1 + spare // (2 * _WINDOW))):
        channels = left[start : start + _WINDOW], right[start : start + _WINDOW]
        mix, lead = (channels[0] + channels[1]) / 2, voices.centre_lead(*channels)
        if rms(channels[0] - channels[1]) > 0.25 * rms(mix) and rms(lead) > 0.3 * rms(mix):
            yield Song(lead, mix - lead, is_estimate=True)


def sung_songs(clip: Clip, backings: Sequence[Clip], mixes: int, rng: Generator) -> Iterator[Song]:
    """A stereo song is taken apart. Each window of a lone voice is put over `mixes` of the `backings`.

    A recording counts as a lone voice only if it is one from end to end: a song's intro may be a lone guitar.
    """
    whole = load_mono(clip, FrontEnd(max_seconds=120))
    if len(whole) < 4 * RATE:
        return
    if not voices.is_unaccompanied(whole):
        yield from _taken_apart(clip, rng)
        return
    for start in np.linspace(0, max(0, len(whole) - 12 * RATE), min(_MOST_WINDOWS, 1 + len(whole) // (12 * RATE))):
        if rms(voice := whole[int(start) : int(start) + 12 * RATE]) > 0.5 * rms(whole):
            yield from accompanied(voice, backings, mixes, rng)
