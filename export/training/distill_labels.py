"""Have a bundle, or CMI-RM in torch, score clips under matching and mismatched prompts, lyrics and references."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.windows import load_mono
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.cache import LabelCache, Labels
from tiny_eval.export.data.dataset import Recording
from tiny_eval.export.data.survey import SHORTEST_SECONDS, is_usable
from tiny_eval.export.training import lexicon
from tiny_eval.io.terminal import say, track
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.model.describe import describe
from tiny_eval.model.fingerprint import digest
from tiny_eval.model.session import Array

WHOLE_SECONDS = 120  # the most that CMI-RM hears
PIECE_SECONDS = 30  # it encodes this much at a time, so a whole clip's pieces cost no more encoding
CONTEXTS = 6
NO_PROMPT = 1  # the position among them of the one with no prompt, lyrics or reference
_MOST_EXTRA_CONTEXTS = 120
_MOST_UNSHIFTED_CONTEXTS = 18  # of those; the rest come from distill_mixtures.py
_EXTRA_CONTEXTS_PER_EPOCH = 2  # a short run could not learn from more
_EXTRA_LABELS = 20_000  # in all
_SPARE_PROMPTS = 64
_SPARE_REFERENCES = 8
_SPARE_LYRICS = (
    "[Verse]\nMorning on the harbour wall\nNothing moves, the gulls are small",
    "[Chorus]\nTurn it up, we own the night\nEvery window full of light",
)


@dataclass(frozen=True)
class Segment:
    """What the teacher scores: a recording's first two minutes, or one 30 s piece of those."""

    clip: Clip
    content: str  # a digest of its samples
    recording: Recording = field(compare=False)
    whole: "Segment | None" = None  # what it is a piece of
    position: int = 0  # among the pieces


class Condition(NamedTuple):
    """What a segment is scored under."""

    prompt: str = ""
    lyrics: str = ""
    reference: Segment | None = None


class Move(NamedTuple):
    """What is added to each of the teacher's frames of a clip."""

    name: str  # for the label cache
    vector: Array


def _moved(encoding: Encoding, move: Move) -> Encoding:
    return replace(encoding, frames=[frames + move.vector for frames in encoding.frames])


def segments(recording: Recording) -> Iterator[Segment]:
    """The whole clip, then its pieces if it is long enough for more than one."""
    rate, clip = FrontEnd.sample_rate, recording.clip
    samples = load_mono(clip, FrontEnd(max_seconds=WHOLE_SECONDS))

    def segment(first: int, seconds: int, whole: Segment | None) -> Segment:
        part, start = samples[first : first + seconds * rate], clip.start_time + first / rate
        span = replace(clip, start_time=start, end_time=start + len(part) / rate)
        return Segment(span, digest(part), recording, whole, first // (PIECE_SECONDS * rate))

    if not is_usable(samples):
        raise TinyEvalError(f"{clip.name}: is silent, or shorter than {SHORTEST_SECONDS} s")
    if len(samples) < (PIECE_SECONDS + SHORTEST_SECONDS) * rate:
        yield segment(0, PIECE_SECONDS, None)
        return
    yield (whole := segment(0, WHOLE_SECONDS, None))
    for first in range(0, len(samples), PIECE_SECONDS * rate):
        if is_usable(samples[first : first + PIECE_SECONDS * rate]):
            yield segment(first, PIECE_SECONDS, whole)


def usable_segments(recordings: Sequence[Recording]) -> list[Segment]:
    found: dict[tuple[str, str], Segment] = {}
    for recording in track(recordings, "Reading the audio", len(recordings)):
        try:
            for segment in segments(recording):
                found.setdefault((segment.content, recording.prompt), segment)
        except TinyEvalError as error:
            say(f"Left out: {error}")
    return list(found.values())


def stable_sample(choices: Sequence[str], key: str, count: int = 1) -> list[str]:
    """A choice that looks random, yet mostly stays the same when the data grows, so that cached labels still serve."""
    return sorted(set(choices), key=lambda choice: digest(key, choice))[:count]


def extra_contexts(segments: int, epochs: float | None = None) -> int:
    """A context costs a fraction of an encoding, and on little data more of them teach alignment far better."""
    useful = math.inf if epochs is None else _EXTRA_CONTEXTS_PER_EPOCH * epochs
    return int(min(_MOST_EXTRA_CONTEXTS, _EXTRA_LABELS // max(1, segments), useful))


def _first_piece(recording: Recording) -> Segment:
    whole, *pieces = segments(recording)
    return pieces[0] if pieces else whole


class Conditions:
    """Chooses what each segment is scored under. `captioner`, a student, writes a prompt for a clip that has none."""

    def __init__(self, training: Sequence[Segment], captioner: Bundle) -> None:
        self._captioner = captioner
        recordings = [segment.recording for segment in training]
        composed = [lexicon.compose(np.random.default_rng(seed), 1.0).text for seed in range(_SPARE_PROMPTS // 4)]
        self.spare_prompts = stable_sample([*(r.prompt for r in recordings if r.prompt), *composed], "", _SPARE_PROMPTS)
        self.spare_lyrics = stable_sample([*_SPARE_LYRICS, *(r.lyrics for r in recordings if r.lyrics)], "", 8)
        wholes = {segment.whole for segment in training}
        short = {segment.content: segment for segment in training if segment not in wholes}
        self._references = {key: short[key] for key in stable_sample(list(short), "", _SPARE_REFERENCES)}
        self.spare_references = list(self._references.values())
        self._given_references: dict[Clip, Segment | None] = {}

    def _given_reference(self, recording: Recording) -> Segment | None:
        if (clip := recording.reference) is None:
            return None
        if clip not in self._given_references:
            self._given_references[clip] = None
            try:
                self._given_references[clip] = _first_piece(replace(recording, clip=clip))
            except TinyEvalError as error:
                say(f"A reference is left out: {error}")
        return self._given_references[clip]

    def _mixed(self, prompt: str, key: str, index: int) -> Condition:
        """A third have the clip's own prompt, half have lyrics, and two in five a reference.

        The other prompts recur from clip to clip, which lets training tell their effect from the audio's.
        """
        key = f"{key}{index}"
        return Condition(
            stable_sample(self.spare_prompts, key)[0] if index % 3 else prompt,
            stable_sample(self.spare_lyrics, key)[0] if index % 2 else "",
            self._references[stable_sample(list(self._references), key)[0]] if index % 5 < 2 else None,
        )

    def __call__(self, segment: Segment, extra: int = 0) -> list[Condition]:
        """The six contexts, and then the first of the `extra` ones."""
        recording, key = segment.recording, segment.content
        prompt = recording.prompt or describe(self._captioner, self._captioner.encode(segment.clip)).caption
        given = self._given_reference(recording)
        wrong_prompt, another_prompt = stable_sample(self.spare_prompts, key, 2)
        return [
            Condition(prompt, recording.lyrics, given),
            Condition(),
            Condition(wrong_prompt, recording.lyrics),
            Condition(prompt, stable_sample(self.spare_lyrics, key)[0]),
            Condition(prompt, "", self._references[stable_sample(list(self._references), key)[0]]),
            Condition(another_prompt, "", given or segment),
            *(self._mixed(prompt, key, index) for index in range(min(extra, _MOST_UNSHIFTED_CONTEXTS))),
        ]


class TeacherLabeller:
    """A label is the `score`, `scores` (musicality, alignment), and the teacher's mean `audio` and `prompt` vectors."""

    def __init__(self, teacher: Bundle) -> None:
        self._teacher, self._cache = teacher, LabelCache()
        self._encode_clip = lru_cache(3 * _SPARE_REFERENCES)(teacher.encode)

    def _encode(self, segment: Segment) -> Encoding:
        """CMI-RM's windows are the pieces, and each is encoded alone. So a piece is cut out of the whole."""
        if segment.whole is None or self._teacher.manifest.front_end.window_seconds != PIECE_SECONDS:
            return self._encode_clip(segment.clip)
        whole, one = self._encode_clip(segment.whole.clip), slice(segment.position, segment.position + 1)
        per_window = {name: getattr(whole, name)[one] for name in ("frames", "spans", "weights", "peaks", "powers")}
        return replace(whole, seconds=float(whole.weights[one].sum()), **per_window)

    def _compute(self, segment: Segment, condition: Condition, moves: Sequence[Move]) -> Labels:
        teacher, encoding = self._teacher, self._encode(segment)
        reference = None
        if other := condition.reference:
            # Another clip's piece is encoded by itself, since the rest of that clip is not wanted now.
            reference = encoding if other == segment else self._encode_clip(other.clip)
        if moves:
            encoding, reference = _moved(encoding, moves[0]), reference and _moved(reference, moves[1])
        score = teacher.score_encoding(encoding, Context(condition.prompt, condition.lyrics, reference))
        words = teacher.text.prompt(condition.prompt)[0]
        return {
            "scores": np.array([score.musicality, score.alignment], np.float32),
            "score": np.array([score.score], np.float32),
            "audio": np.concatenate(encoding.frames).mean(axis=0),
            "prompt": words.sum(axis=0) / max(1, len(words)),
        }

    def __call__(self, segment: Segment, condition: Condition, moves: Sequence[Move] = ()) -> Labels:
        """`moves`, if any, are for the segment and for the reference."""
        prompt, lyrics, reference = condition
        key = digest(segment.content, prompt, lyrics, reference.content if reference else "", *(m.name for m in moves))
        return self._cache.fetch(self._teacher.manifest.label, key, lambda: self._compute(segment, condition, moves))

    def overall(self, labels: Labels) -> float:
        """A label of format 1 has no `score`. Its teacher's was a weighted sum."""
        rule = self._teacher.manifest.calibration
        weights = np.array([rule.musicality_weight, rule.alignment_weight])
        return float(labels["score"][0] if "score" in labels else labels["scores"] @ weights)
