"""Judged clips, their pairs, and the folds in which they are held out."""

import random
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tiny_eval.model.session import Array
from tiny_eval.model.taste import Taste
from tiny_eval.results import ScoreParts
from tiny_eval.tuning.traits import Traits

_FOLDS = 10
_FOLDS_OF_MANY_PAIRS, _MANY_PAIRS = 5, 2000
_FEWEST_GROUPS = 5
FEW_VOTES = 500
_MOST_RATING_PAIRS = 100_000
_FEWEST_PARTNERS = 4
# The order of n clips tells about as much as 2n independent votes, so a clip's pairs share the weight of four.
_INDEPENDENT_PAIRS_PER_FILE = 4


@dataclass(frozen=True)
class JudgedClips:
    """An entry for each clip under each prompt that it was judged with. None is silent."""

    embeddings: Array  # [clips, width]
    scores: Array  # from the bundle being tuned
    parts: Sequence[ScoreParts]
    files: Array  # a number for each file, whatever the span or prompt
    topics: Sequence[Hashable | None]  # the row's group, else its prompt
    traits: Traits | None = None  # of use only with few votes

    def scores_with(self, taste: Taste, chosen: Array) -> Array:
        """The scores if `taste` took the place of the bundle's own, for the `chosen` indices; NaN for the others."""
        scores = np.full(len(self.scores), np.nan)
        for index in set(chosen.tolist()):
            parts = self.parts[index]
            base_score = float(self.scores[index]) - parts.taste
            scores[index] = base_score + taste.correction(self.embeddings[index], base_score, parts)
        return scores


@dataclass(frozen=True)
class Pairs:
    """Each array has an entry for each pair. `first` and `second` are indices of clips."""

    first: Array
    second: Array
    outcome: Array  # 1 if the first won, 0 if the second did, 0.5 for a tie
    has_ratings: bool = False  # whether some pairs were made from ratings

    def __len__(self) -> int:
        return len(self.outcome)

    def __add__(self, other: "Pairs") -> "Pairs":
        return Pairs(
            np.append(self.first, other.first),
            np.append(self.second, other.second),
            np.append(self.outcome, other.outcome),
            self.has_ratings or other.has_ratings,
        )

    @property
    def are_few_votes(self) -> bool:
        """Then it counts as a gain to learn the files themselves, since a producer will rank the same takes again.

        Not so for a data set, nor for ratings, whose pairs agree with each other even if they are random.
        """
        return len(self) <= FEW_VOTES and not self.has_ratings

    def gaps(self, values: Array) -> Array:
        """[clips, ...] -> [pairs, ...]."""
        return values[self.first] - values[self.second]

    def weights(self, files: Array) -> Array:
        """Pairs that share a file repeat each other's evidence. `files` numbers the file of each clip."""
        first, second = files[self.first], files[self.second]
        appearances = np.bincount(np.concatenate([first, second]))
        couples = np.minimum(first, second) * len(appearances) + np.maximum(first, second)
        _, couple, repeats = np.unique(couples, return_inverse=True, return_counts=True)
        by_files = 2 * _INDEPENDENT_PAIRS_PER_FILE / (appearances[first] + appearances[second])
        return np.minimum(1 / repeats[couple], 1 if self.are_few_votes else by_files)


def numbered(keys: Sequence[Hashable]) -> Array:
    """Equal keys get equal numbers, from 0 in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def _shuffled(count: int) -> Array:
    """The numbers below `count`, always in the same order. Importing numpy's generators would take longer."""
    return np.array(random.Random(0).sample(range(count), count), int)


def from_ratings(clips: Array, ratings: Array, scales: Array) -> Pairs:
    """Clips on one scale, compared two by two. In a large set each meets a random few. Equal ratings say nothing."""
    order = np.lexsort((_shuffled(len(clips)), scales))
    partners = max(_FEWEST_PARTNERS, _MOST_RATING_PAIRS // max(1, len(clips)))
    steps = np.arange(1, min(partners + 1, np.bincount(scales).max(initial=0)))
    places = np.arange(len(clips))[:, None] + steps  # [clips, partners], in `order`
    exists = places < len(clips)
    first, second = order[np.nonzero(exists)[0]], order[places[exists]]
    kept = (scales[first] == scales[second]) & (ratings[first] != ratings[second])
    first, second = first[kept], second[kept]
    return Pairs(clips[first], clips[second], (ratings[first] > ratings[second]).astype(float), len(first) > 0)


@dataclass(frozen=True)
class Folds:
    by: Literal["prompt", "file"]
    units: Array  # for each clip, the number of what it is held out with

    def splits(self, pairs: Pairs) -> Iterator[tuple[Array, Array]]:
        """Masks of the pairs to learn from and to test on. Each pair is tested once, with both of its clips unseen.

        Where a pair's clips lie in two folds, both folds are held out together.
        """
        count = _FOLDS if len(pairs) < _MANY_PAIRS else _FOLDS_OF_MANY_PAIRS
        folds = _shuffled(self.units.max() + 1)[self.units] % count
        lower, upper = np.sort([folds[pairs.first], folds[pairs.second]], axis=0)
        for cell in np.flatnonzero(np.bincount(lower * count + upper)):
            held_out = (folds == cell // count) | (folds == cell % count)
            yield ~(held_out[pairs.first] | held_out[pairs.second]), lower * count + upper == cell


def choose_folds(pairs: Pairs, files: Array, topics: Sequence[Hashable | None]) -> Folds:
    """By prompt, where enough prompts have files of their own; else by file.

    `topics` has each clip's group or prompt. Those that share a file or a pair are held out together.
    """
    parents = list(range(files.max() + 1))  # a union-find forest of files

    def root(file: int) -> int:
        while parents[file] != file:
            parents[file] = file = parents[parents[file]]
        return file

    def groups_after(links: Iterator[tuple[int, int]]) -> Array:
        for one, other in links:
            parents[root(one)] = root(other)
        return numbered([root(file) for file in files.tolist()])

    def are_enough(groups: Array) -> bool:
        sizes = np.bincount(groups[np.concatenate([pairs.first, pairs.second])])
        return bool(np.count_nonzero(sizes) >= _FEWEST_GROUPS and sizes.max() <= len(pairs))

    first_files: dict[Hashable, int] = {}
    with_topic = ((file, topic) for file, topic in zip(files.tolist(), topics, strict=True) if topic is not None)
    by_topic = groups_after((file, first_files.setdefault(topic, file)) for file, topic in with_topic)
    by_pair = groups_after(zip(files[pairs.first].tolist(), files[pairs.second].tolist(), strict=True))
    units = next((groups for groups in (by_pair, by_topic) if are_enough(groups)), files)
    return Folds("prompt" if first_files and units is not files else "file", units)
