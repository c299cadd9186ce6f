"""More labels from little data, at no further encoding: new prompts, and clips that are moved in embedding space.

How a teacher weighs a prompt depends on the audio, and a few hundred clips do not show how. So the teacher's frames of
a clip are moved by part of the difference between two other clips, and its head scores the result. The student's
vectors are moved likewise, since it has learned to predict the teacher's embedding linearly from them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from tiny_eval.export.cache import Labels
from tiny_eval.export.training import lexicon
from tiny_eval.export.training.distill_clips import Shift
from tiny_eval.export.training.distill_labels import Condition, Conditions, Move, Segment, TeacherLabeller
from tiny_eval.model.session import Array

_LARGEST_SHIFT = 0.7
_MIXTURES_PER_PROMPT = 2  # the teacher reads each new prompt once
_GIVEN_REFERENCE_WEIGHT = 3  # a row's own reference, against each of the spare ones
# Shares of the mixtures.
_WHOLE_PROMPT = 0.5  # the others join one or two runs of words
_WITH_LYRICS = 0.25
_OWN_REFERENCE, _OTHER_REFERENCE = 0.1, 0.3
# Shares of the runs of words.
_COMPOSED, _CUT = 0.25, 0.6
Item = TypeVar("Item")


class Mixture(NamedTuple):
    condition: Condition
    shift: Shift
    reference_shift: Shift
    labels: Labels


def _any(choices: Sequence[Item], rng: Generator) -> Item:
    return choices[int(rng.integers(len(choices)))]


class Mixer:
    """Is given the segments in order, and draws only on those so far. So rows added to the data leave labels valid."""

    def __init__(self, conditions: Conditions, label: TeacherLabeller) -> None:
        self._conditions, self._label = conditions, label
        self._embeddings: list[Array] = []
        self._contents: list[str] = []
        self._prompts = list(conditions.spare_prompts)

    def _words(self, rng: Generator) -> str:
        """A prompt of the data or a composed one, or a run of its words."""
        words = (lexicon.compose(rng, 1.0).text if rng.random() < _COMPOSED else _any(self._prompts, rng)).split()
        if words and rng.random() < _CUT:
            words = words[slice(*sorted(rng.choice(len(words) + 1, 2, replace=False)))]
        return " ".join(words)

    def _prompt(self, rng: Generator) -> str:
        if rng.random() < _WHOLE_PROMPT:
            return _any(self._prompts, rng)
        return " ".join(self._words(rng) for _ in range(rng.integers(1, 3)))

    def _shift(self, rng: Generator) -> Shift:
        start, end = rng.integers(len(self._embeddings), size=2).tolist()
        return Shift(start, end, round(rng.uniform(0, _LARGEST_SHIFT), 2))

    def _move(self, shift: Shift) -> Move:
        name = f"{shift.size} from {self._contents[shift.start]} to {self._contents[shift.end]}"
        return Move(name, shift.size * (self._embeddings[shift.end] - self._embeddings[shift.start]))

    def __call__(self, segment: Segment, own: Condition, embedding: Array, count: int) -> Iterator[Mixture]:
        self._embeddings.append(embedding)
        self._contents.append(segment.content)
        self._prompts.append(own.prompt)
        rng, prompt = np.random.default_rng(int(segment.content, 16)), own.prompt
        references = [*self._conditions.spare_references, *filter(None, [own.reference] * _GIVEN_REFERENCE_WEIGHT)]
        for index in range(count):
            if index and index % _MIXTURES_PER_PROMPT == 0:
                prompt = self._prompt(rng)
            lyrics = _any(self._conditions.spare_lyrics, rng) if rng.random() < _WITH_LYRICS else ""
            shift, reference, reference_shift, kind = self._shift(rng), None, Shift(), rng.random()
            if kind < _OWN_REFERENCE:
                reference, reference_shift = segment, shift
            elif kind < _OWN_REFERENCE + _OTHER_REFERENCE:
                reference, reference_shift = _any(references, rng), self._shift(rng)
            condition = Condition(prompt, lyrics, reference)
            moves = self._move(shift), self._move(reference_shift)
            yield Mixture(condition, shift, reference_shift, self._label(segment, condition, moves))
