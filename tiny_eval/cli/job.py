"""What `score`, `rank` and `describe` share: from INPUT to one result row for each of its rows, in order."""

import math
import os
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tiny_eval.batch.pipeline import score_requests
from tiny_eval.batch.request import Failure, Outcome, Request, Scored
from tiny_eval.cli.emit import ROWS_PER_TABLE
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.inputs import InputOptions, Inputs, parse_columns
from tiny_eval.io.kept_columns import KeptColumns
from tiny_eval.io.output import Output
from tiny_eval.io.parsers import read_lyrics
from tiny_eval.io.result_rows import SCORE_COLUMNS, default_prediction, score_row
from tiny_eval.io.stamp import stamped
from tiny_eval.io.terminal import track
from tiny_eval.io.writers import DELIMITERS, OutputRow
from tiny_eval.model.bundle import Bundle

_TEXT_SUFFIXES = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl")


class Result(NamedTuple):
    request: Request | Failure
    row: OutputRow
    outcome: Outcome | None  # None for a row that an earlier run scored


def open_inputs(
    places: Sequence[str],
    root: Path | None = None,
    column: list[str] | None = None,
    prompt: str | None = None,
    lyrics: Path | None = None,
    ref_audio: str | None = None,
    sample_seconds: float | None = None,
) -> Inputs:
    """The reader, from the values of the shared options."""
    if prompt and prompt.lower().endswith(_TEXT_SUFFIXES) and os.path.isfile(prompt):
        raise TinyEvalError(f"--prompt {prompt}: is a file; give the text itself, or give `compare` --prompts FILE")
    if sample_seconds is not None and not 0 < sample_seconds < math.inf:
        raise TinyEvalError(f"--sample-seconds is {sample_seconds:g}; give seconds, more than 0")
    text = read_lyrics(lyrics) if lyrics else None
    return Inputs(places, InputOptions(root, parse_columns(column), prompt, text, ref_audio, sample_seconds))


def named_files(inputs: Inputs, *others: str | Path | None) -> list[str | Path]:
    """What a command reads, and so must not write."""
    return [name for name in (*inputs.places, inputs.options.ref_audio, *others) if name]


class Task(NamedTuple):
    """What a command makes of a scored request."""

    row: Callable[[Bundle, Scored], OutputRow] = score_row
    fields: Collection[str] = frozenset(SCORE_COLUMNS)  # all that its rows may have
    settings: str = ""  # whatever decides a row beside its request and the model
    refusal: Callable[[Request], str | None] = lambda request: None  # why it cannot take a request
    prepare: Callable[[Request], Request] = lambda request: request  # just before it is scored
    describes: bool = False  # whether the encodings are put into words, which needs their tempo
    scores: bool = True  # whether its rows need the scores
    predicts_every_pair: bool = False  # MIREX wants a winner even where the audio cannot be read


def refuse_pairs(request: Request) -> str | None:
    is_pair = len(request.clips) > 1
    return f"row {request.sample_id}: is a pair, which only `score` takes; give one `audio` a row" if is_pair else None


class Job:
    """Whatever is wrong with the call or the whole input raises here, before any output is touched."""

    def __init__(self, bundle: Bundle, inputs: Inputs, task: Task, keep: Sequence[str]) -> None:
        self.bundle, self.inputs, self.task = bundle, inputs, task
        self.kept = KeptColumns(keep, task.fields)
        self.requests = self._checked(inputs)
        self.first: Request | Failure | None = None
        if "-" not in inputs.places:  # a host may start the process long before it has a row
            self.first = next(self.requests, None)
            self._require_usable_row()
            self.requests = chain(filter(None, [self.first]), self.requests)
        self.kept.check(inputs, self.first)
        self._reference = bundle.encode(Clip(place)) if (place := inputs.options.ref_audio) else None

    def _checked(self, rows: Iterable[Request | Failure]) -> Iterator[Request | Failure]:
        for row in rows:
            yield row.failed(reason) if isinstance(row, Request) and (reason := self.task.refusal(row)) else row

    def _require_usable_row(self) -> None:
        if isinstance(self.first, Failure) and self.inputs.rereadable:
            rows = self._checked(self.inputs.listing())
            if not any(isinstance(row, Request) or self._is_predicted(row) for row in rows):
                raise TinyEvalError(f"no row is usable; {self.first.error}")

    def _is_predicted(self, failure: Failure) -> bool:
        """A line too broken to show what it is counts as a pair if the input has any."""
        if not self.task.predicts_every_pair:
            return False
        return len(failure.readable) == 2 or (not failure.readable and self._has_pairs)

    @cached_property
    def _has_pairs(self) -> bool:
        return 2 in self.inputs.kinds()

    @property
    def rows_per_table(self) -> int:
        return ROWS_PER_TABLE if self.inputs.rereadable else 1

    def kept_header(self, output: Output) -> list[str]:
        """The kept columns, where the output must know them before its first row."""
        return self.kept.header(self.inputs) if output.format in DELIMITERS or output.as_table else []

    def results(self, output: Output, jobs: int | None, selects: bool = False) -> Generator[Result, None, None]:
        """Call with `output` locked and not yet open. `selects` says that it holds only some of the rows."""
        find = None
        if output.resume and output.file:
            from tiny_eval.io.resume import EarlierRows

            find = EarlierRows(output.file, self.bundle, self.inputs.options.sample_seconds, not selects).find
        # A bar would break up rows that are printed to the same terminal as they come.
        return self._results(find, jobs, progress=selects or not output.streams_to_terminal)

    def _results(
        self, find: Callable[[Request], OutputRow | None] | None, jobs: int | None, progress: bool
    ) -> Generator[Result, None, None]:
        under_way: deque[tuple[Request | Failure, OutputRow | None]] = deque()

        def start(request: Request | Failure) -> Request | Failure:
            if isinstance(request, Failure):
                under_way.append((request, None))
                return request
            request = stamped(request, self.task.settings)
            if find and (earlier := find(request)):
                under_way.append((replace(request, clips=()), earlier))  # a shard's clips hold their bytes
                return request.failed("")  # the pipeline hands this straight back, so it keeps the row's place
            under_way.append((request, None))
            request = self.task.prepare(request)
            # --ref-audio has been decoded already. Only a report's copy of it is a reason to do so again.
            is_decoded = self._reference and request.reference and not request.reference.copy_to
            return replace(request, reference=None) if is_decoded else request

        live = not self.inputs.rereadable
        requests, describing = map(start, self.requests), self.task.describes
        done = score_requests(
            self.bundle, requests, jobs, self._reference, live=live, describing=describing, scoring=self.task.scores
        )
        with closing(done):
            for outcome in track(done, "Scoring", self.inputs.count) if progress else done:
                request, earlier = under_way.popleft()
                if isinstance(request, Request) and earlier:
                    row = self._reused(request, earlier)
                elif isinstance(outcome, Failure):
                    row = score_row(self.bundle, outcome)
                    row |= default_prediction(outcome) if self._is_predicted(outcome) else {}
                else:
                    if self._reference and isinstance(request, Request) and not outcome.request.reference:
                        outcome = replace(outcome, request=replace(outcome.request, reference=request.reference))
                    row = self.task.row(self.bundle, outcome)
                yield Result(request, row | self.kept.of(request), None if earlier else outcome)

    def _reused(self, request: Request, earlier: OutputRow) -> OutputRow:
        """The earlier result, under the id and the name that the row has now."""
        row = {name: value for name, value in earlier.items() if name in self.task.fields}
        return row | {"sample_id": request.sample_id} | ({"audio": request.audio} if "audio" in row else {})
