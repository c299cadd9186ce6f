"""Read CSV and TSV as people and spreadsheets save them."""

import csv
import os
from collections import deque
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from tiny_eval.clip import is_url
from tiny_eval.errors import TinyEvalError
from tiny_eval.io import hints, limits
from tiny_eval.io.columns import field_key
from tiny_eval.io.folders import looks_like_audio
from tiny_eval.io.records import Record, excerpt
from tiny_eval.io.writers import from_spreadsheet_cell

Lines = Iterator[tuple[int, str]]  # each with its number

_DELIMITERS = ",\t;|"
_MAX_LINES_ABOVE_HEADER = 20


def table_records(name: str, lines: Lines, columns: Collection[str]) -> Iterator[Record]:
    """The header is the first line with one of `columns`, which are `field_key`s of the columns that name audio."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARACTERS // 2))
    delimiter, header = _header(name, lines, columns)
    audio_places = [place for place, column in enumerate(header) if field_key(column) in columns]

    def holds_rows(cells: list[str]) -> bool:
        hidden = _cells_inside_quotes(cells, delimiter, len(header), audio_places)
        folder = os.path.dirname(name)
        return any(looks_like_audio(c) or is_url(c) or os.path.isfile(os.path.join(folder, c)) for c in hidden)

    number = 0
    for line_number, found in _split_rows(lines, delimiter, len(header), holds_rows):
        cells, error = ([], found) if isinstance(found, str) else (found, None)
        if not error and ([cell.strip("\ufeff ") for cell in cells] == header or not "".join(cells).strip("\x1a \t")):
            continue
        if "".join(cells[len(header) :]).strip():
            error = f"has {len(cells)} cells under {len(header)} columns; put quotes around text with {delimiter!r}"
        number += 1
        fields = dict(zip(header, map(from_spreadsheet_cell, cells), strict=False))
        yield Record(number, f"{name}, line {line_number}", fields, error)


def _cells_inside_quotes(cells: list[str], delimiter: str, width: int, places: list[int]) -> Iterator[str]:
    """What would stand in the columns at `places`, were each line of a quoted cell a row of its own."""
    for column, cell in enumerate(cells):
        lines = [line.split(delimiter) for line in cell.splitlines()]
        for place in places if len(lines) > 1 else ():
            # The cell's first line lacks the columns before it, and its last line those after it.
            if place <= column:
                yield from (line[place].strip(' "') for line in lines[1:] if len(line) > column)
            else:
                yield from (line[place - width].strip(' "') for line in lines[:-1] if len(line) >= width - column)


def _split_rows(
    lines: Lines, delimiter: str, width: int, holds_rows: Callable[[list[str]], bool]
) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line number with its cells, or with what is wrong. A stray quote costs only its own line."""
    ahead: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while entry := ahead.popleft() if ahead else next(lines, None):
            taken.append(entry)
            yield entry[1]

    while True:
        taken.clear()
        found: list[str] | str
        try:
            found = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True))
        except StopIteration:
            return
        except csv.Error as problem:
            found = f"cannot be read ({problem}); check its quotes"
        number, first = taken[0]
        if len(taken) > 1 and isinstance(found, list) and holds_rows(found):
            found = (
                f'has a quote that runs over other rows, to line {taken[-1][0]}; close it, and write a " in it as ""'
            )
        # Plain TSV has no quoting, so there a quote that fails, or that joins whole rows, is just text.
        joins_rows = len(taken) > 1 and all(line.count("\t") >= max(1, width - 1) for _, line in taken[:2])
        is_plain = delimiter == "\t" and (isinstance(found, str) or joins_rows) and len(first) <= csv.field_size_limit()
        if is_plain or isinstance(found, str):
            ahead.extendleft(reversed(taken[1:]))
        yield number, first.rstrip("\r\n").split("\t") if is_plain else found


def _header(name: str, lines: Lines, columns: Collection[str]) -> tuple[str, list[str]]:
    """Spreadsheets may put a title or `sep=;` above the header."""
    seen: list[tuple[str, list[str]]] = []
    for line_number, line in islice(lines, _MAX_LINES_ABOVE_HEADER):
        line = line.replace("\0", "")[:100_000]
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in _DELIMITERS}
        delimiter = max(splits, key=lambda mark: len(splits[mark]))
        header = [from_spreadsheet_cell(cell.strip()) for cell in splits[delimiter]]
        keys = [key for key in map(field_key, header) if key in columns]
        if len(set(keys)) < len(keys):
            raise TinyEvalError(f"{name}, line {line_number}: names a column twice ({excerpt(line, 80)!r}); keep one")
        if keys:
            return delimiter, header
        seen.append((line, header))
    first_row = dict(zip(seen[0][1], seen[1][1], strict=False)) if len(seen) > 1 else {}
    needed = f"`audio`, or `audio_a` and `audio_b`{hints.audio_advice(first_row, {})}"
    raise TinyEvalError(
        f"{name}: begins {excerpt(seen[0][0], 80)!r}, which is neither JSON nor a header with a known column; "
        f"a table needs {next((f'`{ours}`' for ours in ('prompt', 'score', 'caption') if ours in columns), needed)}"
    )
