"""Votes and ratings in, the judged clips and pairs out. Each clip is decoded once, however many rows name it."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tiny_eval.batch.pipeline import score_requests
from tiny_eval.batch.request import Failure, Request
from tiny_eval.bench.datasets.examples import TIE, Example
from tiny_eval.clip import Clip, public_url
from tiny_eval.io.terminal import track
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.session import Array
from tiny_eval.results import ScoreParts
from tiny_eval.tuning.pairs import FEW_VOTES, JudgedClips, Pairs, from_ratings, numbered
from tiny_eval.tuning.traits import TraitMeter

_OUTCOMES = {"A": 1.0, "B": 0.0, TIE: 0.5}
_FEWEST_FILES = 5  # with fewer, as when all takes lie in one recording, each span counts as a file


class Query(NamedTuple):
    """All that decides a score."""

    clip: Clip
    prompt: str
    lyrics: str
    reference: Clip | None


class _Judgement(NamedTuple):
    queries: tuple[Query, ...]  # the sides of a vote, or one rated clip
    value: float  # the vote's outcome, or the rating
    scale: Hashable  # only ratings on one scale can be compared
    source: tuple[str, str]  # and its stated licence


@dataclass
class Judgements:
    """`add` the rows, then `score` them."""

    errors: list[str] = field(default_factory=list)  # one for each row that could not be read or scored
    left_out: Counter[str] = field(default_factory=Counter)  # other rows, by the reason
    sources: Counter[tuple[str, str]] = field(default_factory=Counter)  # of the rows that are used
    votes: int = 0
    ratings: int = 0
    _rows: list[_Judgement] = field(default_factory=list)
    # For each clip, its queries with their group or prompt. Queries of one clip are scored in a row, from one encoding.
    _topics: dict[Clip, dict[Query, Hashable | None]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, examples: Sequence[Example]) -> None:
        """The rows of one file, which is taken to have rating scales of its own."""
        earlier_rows = len(self._rows)
        for example in examples:
            request, vote = example.request, example.votes.get("preference") or example.votes.get("musicality")
            value = _OUTCOMES[vote] if vote else example.ratings.get("musicality")
            if reason := example.reserved:
                self.left_out[reason] += 1
            elif isinstance(request, Failure):
                self.errors.append(request.error)
            elif value is None:
                self.left_out[_why_unlabelled(example)] += 1
            else:
                row = example.row
                group = None if row.get("group") is None else (earlier_rows, str(row.get("group")))
                queries = tuple(
                    Query(clip, request.prompt, request.lyrics, request.reference) for clip in request.clips
                )
                for query in queries:
                    self._topics[query.clip].setdefault(query, group or request.prompt.strip().casefold() or None)
                source = public_url(str(row.get("source") or example.dataset))
                licence = str(row.get("licence", "license") or "not stated")
                self._rows.append(_Judgement(queries, value, (earlier_rows, example.dataset, group), (source, licence)))

    def score(self, bundle: Bundle, jobs: int | None) -> tuple[JudgedClips, Pairs]:
        # Those with a prompt come first: they need more of an encoding, which then serves the others too.
        queries = [query for ones in self._topics.values() for query in sorted(ones, key=lambda one: not one.prompt)]
        requests = (Request(0, (query.clip,), *query[1:]) for query in queries)
        indices: dict[Query, int] = {}
        errors: dict[Query, str] = {}
        embeddings: list[Array] = []
        scores: list[tuple[float, ScoreParts]] = []
        meter = TraitMeter(bundle)
        with closing(score_requests(bundle, requests, jobs, describing=False)) as outcomes:
            for outcome, query in zip(track(outcomes, "Scoring", len(queries)), queries, strict=True):
                if isinstance(outcome, Failure):
                    errors[query] = outcome.error
                elif outcome.encodings[0].frames:
                    indices[query] = len(scores)
                    embeddings.append(outcome.encodings[0].embedding)
                    scores.append((outcome.scores[0].score, outcome.scores[0].parts))
                    if bundle.manifest.tags and len(self._rows) <= FEW_VOTES:
                        meter.add(outcome.encodings[0])
        files = numbered([_file(query.clip) for query in indices])
        spans = numbered([(_file(query.clip), query.clip.start_time, query.clip.end_time) for query in indices])
        clips = JudgedClips(
            np.array(embeddings, np.float32),
            np.array([score for score, _ in scores]),
            [parts for _, parts in scores],
            files if files.max(initial=0) + 1 >= _FEWEST_FILES else spans,
            [self._topics[query.clip][query] for query in indices],
            meter.traits(),
        )
        return clips, self._pairs(self._usable(indices, errors))

    def _usable(self, indices: dict[Query, int], errors: dict[Query, str]) -> Iterator[tuple[list[int], _Judgement]]:
        for row in self._rows:
            sides = [index for query in row.queries if (index := indices.get(query)) is not None]
            if len(sides) == len(row.queries):
                self.sources[row.source] += 1
                yield sides, row
            elif error := next(filter(None, map(errors.get, row.queries)), None):
                self.errors.append(error)
            else:
                self.left_out["about a silent clip, which loses whatever the taste"] += 1

    def _pairs(self, rows: Iterator[tuple[list[int], _Judgement]]) -> Pairs:
        voted, outcomes = [], []
        rated: dict[tuple[int, Hashable], list[float]] = defaultdict(list)  # a clip may have several raters
        for sides, row in rows:
            if len(sides) == 2:
                voted.append(sides)
                outcomes.append(row.value)
            else:
                rated[sides[0], row.scale].append(row.value)
        self.votes, self.ratings = len(voted), sum(map(len, rated.values()))
        first, second = np.array(voted, int).reshape(-1, 2).T
        return Pairs(first, second, np.array(outcomes)) + from_ratings(
            np.array([clip for clip, _ in rated], int),
            np.array(list(map(fmean, rated.values()))),
            numbered([scale for _, scale in rated]),
        )


def _file(clip: Clip) -> Hashable:
    return os.path.abspath(clip.location) if clip.location else clip.source  # type: ignore[return-value]


def _why_unlabelled(example: Example) -> str:
    if example.votes or example.ratings:
        return "judged only on alignment, which a taste in sound does not change"
    return "a label that is not understood" if example.unknown_labels else "no label"
