"""Encode each recording, and flawed versions of the long ones, through the label cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
from numpy.random import Generator

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.samples import Samples
from tiny_eval.audio.source import open_source
from tiny_eval.audio.windows import load_mono
from tiny_eval.bench.signals import song_flaws
from tiny_eval.bench.signals.damage import RATE
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.cache import LabelCache, Labels
from tiny_eval.export.data.dataset import Recording
from tiny_eval.io.terminal import say, track
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.fingerprint import digest, file_digest
from tiny_eval.model.session import Array

SONG_SECONDS = 40  # a shorter recording is not spoiled
_LONGEST_SECONDS = 240
_EXCERPT_SECONDS = (30, 40, 50, 60, 60, 90)
_SECONDS_BETWEEN_GLITCHES = 20
_COLLAGE_SOURCES = 48
_VERSIONS = {"edited": song_flaws.edited, **song_flaws.TRAINED_FLAWS}


@dataclass(frozen=True)
class Version:
    """An excerpt of a song, "edited" harmlessly or with the flaw of that name."""

    encoding: Encoding
    marks: Array  # [flaws, 2], in seconds


@dataclass(frozen=True)
class Track:
    recording: Recording
    encoding: Encoding
    versions: dict[str, Version] = field(default_factory=dict)


def _stored(encoding: Encoding, name: str = "") -> Labels:
    arrays = {"frames": encoding.frames, "spans": encoding.spans, "weights": encoding.weights}
    arrays |= {"powers": encoding.powers, "seconds": [encoding.seconds], "summaries": encoding.summaries}
    stored = {f"{name}{key}": np.array(values, np.float32) for key, values in arrays.items()}
    return stored if name else stored | {"onsets": np.array(encoding.onsets)}


def _restored(labels: Labels, name: str = "") -> Encoding:
    frames, spans, weights, powers, seconds = (
        labels[f"{name}{key}"] for key in ("frames", "spans", "weights", "powers", "seconds")
    )
    times = [(start, end) for start, end in spans.tolist()]
    details = {"onsets": None if name else labels["onsets"], "summaries": list(labels[f"{name}summaries"])}
    return Encoding(list(frames), times, weights, [], list(powers), float(seconds[0]), (), **details)  # type: ignore[arg-type]


def _content(clip: Clip) -> str:
    with open_source(clip) as file:
        return digest(file.read(), repr((clip.start_time, clip.end_time)))


class TrackEncoder:
    def __init__(self, bundle: Bundle, recordings: Sequence[Recording], seed: int) -> None:
        assert bundle.audio_path
        self._bundle, self._recordings, self._seed, self._cache = bundle, recordings, seed, LabelCache()
        self._name = f"embeddings of {digest(file_digest(bundle.audio_path), repr(bundle.manifest.front_end))}"

    def _encode(self, clip: Clip) -> Labels:
        samples = load_mono(clip, FrontEnd(max_seconds=_LONGEST_SECONDS))
        return _stored(self._bundle.encode(Clip(samples, RATE)))

    def _spoil(self, clip: Clip, others: song_flaws.Others, rng: Generator) -> Labels:
        length = int((rng.choice(_EXCERPT_SECONDS) + rng.choice([0.0, rng.uniform(0, 10)])) * RATE)
        song = load_mono(clip, FrontEnd(max_seconds=length / RATE + 40))
        start = int(rng.choice([0, int(rng.integers(max(1, len(song) - length)))]))
        song = song[start : start + length]
        labels: Labels = {}
        # Each glitch teaches only its own window, so one version carries several.
        glitches = partial(song_flaws.glitch, count=max(1, len(song) // (_SECONDS_BETWEEN_GLITCHES * RATE)))
        for name, flaw in (_VERSIONS | {"glitch": glitches}).items():
            samples, marks = flaw(song, others, rng)
            labels |= _stored(self._bundle.encode(Clip(samples, RATE), with_onsets=False), name)
            labels[f"{name}marks"] = np.array(marks, np.float32).reshape(-1, 2)
        return labels

    def _whole_recordings(self) -> Iterator[tuple[Track, str]]:
        for recording in track(self._recordings, "Encoding", len(self._recordings)):
            try:
                content = _content(recording.clip)
                labels = self._cache.fetch(self._name, f"whole {content}", partial(self._encode, recording.clip))
            except TinyEvalError as error:
                say(f"Left out: {error}")
                continue
            if len(labels["frames"]):
                yield Track(recording, _restored(labels)), content

    def tracks(self) -> list[Track]:
        found = list(self._whole_recordings())
        songs = {content: item for item, content in found if item.encoding.weights.sum() >= SONG_SECONDS}
        order = sorted(songs)  # by digest, so at random

        @lru_cache(_COLLAGE_SOURCES + 1)
        def opening(content: str) -> Samples:
            return load_mono(songs[content].recording.clip, FrontEnd(max_seconds=70))

        def any_opening(contents: list[str], rng: Generator) -> Samples:
            return opening(rng.choice(contents))

        for index, content in enumerate(track(order, "Spoiling songs", len(order))):
            # A collage draws on the songs that come just before, so that each is decoded for that only once.
            nearby = [order[(index - back) % len(order)] for back in range(1, _COLLAGE_SOURCES)]
            rng = np.random.default_rng([self._seed, int(content, 16)])
            spoil = partial(self._spoil, songs[content].recording.clip, partial(any_opening, nearby), rng)
            labels = self._cache.fetch(self._name, f"spoiled {digest(content, str(self._seed), *nearby)}", spoil)
            songs[content].versions.update(
                {name: Version(_restored(labels, name), labels[f"{name}marks"]) for name in _VERSIONS}
            )
        return [item for item, _ in found]
