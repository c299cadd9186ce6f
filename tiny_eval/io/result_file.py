"""Read back a result file that this program wrote, which may end in the middle of a line."""

import codecs
import csv
import json
from array import array
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tiny_eval.io.result_cells import from_cells
from tiny_eval.io.stamp import STAMP_SEPARATOR
from tiny_eval.io.writers import OutputRow, from_spreadsheet_cell, one_line

_MAX_CELL_CHARACTERS = 2**31 - 1


def result_key(model: str, digest: str, sample_id: object) -> int:
    """Equal for rows that must have one result. A digest with no stamp is too short to stand without its id."""
    return hash((model, digest, "" if STAMP_SEPARATOR in digest else _comparable(sample_id)))


def _comparable(value: object) -> str:
    """An id or a name, the same from every format."""
    return one_line(str(value)).encode(errors="backslashreplace").decode()


def _sample_seconds(row: OutputRow) -> float | None:
    return seconds if isinstance(seconds := row.get("sample_seconds"), int | float) else None


class ResultFile:
    """An index of a file's whole rows, as 64-bit hashes: 24 bytes a row, so that any length fits in memory."""

    def __init__(self, path: Path) -> None:
        self.path, self.modified = path, path.stat().st_mtime_ns
        self.models: set[str] = set()
        self.sample_seconds: set[float | None] = set()  # the values of that option which its rows were scored with
        self.problem = ""  # why the file is not, or not all, rows of results
        self._header: list[str] = []
        self._delimiter = ","
        results, names, offsets, failed = (array("q") for _ in range(4))
        with path.open("rb") as file:
            end = 0
            for number, line in enumerate(file, 1):
                offset, end = end, end + len(line)
                try:
                    row = self._parse_next(line, is_first=not (results or failed or self._header))
                except (ValueError, RecursionError, csv.Error) as error:
                    self.problem = f"line {number}: {error}"
                    break
                if row and row.get("error"):
                    failed.append(hash(_comparable(row["sample_id"])))
                elif row:
                    self.models.add(model := str(row["model"]))
                    self.sample_seconds.add(_sample_seconds(row))
                    results.append(result_key(model, str(row.get("input_digest", "")), row["sample_id"]))
                    names.append(hash((_comparable(row["sample_id"]), _comparable(row.get("audio", "")))))
                    offsets.append(offset)
        # For each scored row, sorted by the first: its `result_key`, its id with its audio's name, and where it begins.
        order = np.argsort(results)
        self.results, self.names, self._offsets = (np.asarray(column)[order] for column in (results, names, offsets))
        self.failed = np.asarray(failed)  # ids

    def _parse_next(self, line: bytes, is_first: bool) -> OutputRow | None:
        """None for a header, a blank line and a torn one."""
        if not (start := line.removeprefix(codecs.BOM_UTF8).lstrip()):
            return None
        if not line.endswith(b"\n"):
            openings = (b"sample_id", b'{"sample_id"')
            if is_first and not any(opening.startswith(start[: len(opening)]) for opening in openings):
                raise ValueError("it begins with something else")
            return None
        if is_first and start.startswith((b"sample_id,", b"sample_id\t")):
            csv.field_size_limit(_MAX_CELL_CHARACTERS)
            self._delimiter = chr(start[len(b"sample_id")])
            self._header = self._cells(start)
            return None
        row = self._parse(line)
        if not (isinstance(row, dict) and "sample_id" in row and (row.get("model") or row.get("error"))):
            raise ValueError("the row has no result")
        return row

    def _cells(self, line: bytes) -> list[str]:
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=self._delimiter))
        return list(map(from_spreadsheet_cell, cells))

    def _parse(self, line: bytes) -> OutputRow:
        if self._header:
            return from_cells(dict(zip(self._header, self._cells(line), strict=False)))
        return json.loads(line)

    def find(self, key: int) -> OutputRow | None:
        """The scored row with this `result_key`. No file stays open, since Windows could not then replace it."""
        with suppress(IndexError):
            if self.results[index := self.results.searchsorted(key)] == key:
                with self.path.open("rb") as file:
                    file.seek(self._offsets[index])
                    return self._parse(file.readline())
        return None

    def found_in(self, other: "ResultFile") -> NDArray[np.bool_]:
        """For each scored row, whether `other` holds the same result."""
        return np.isin(self.results, other.results)

    def missing_from(self, other: "ResultFile") -> int:
        """How many scored rows `other` neither holds nor has scored afresh."""
        return int(np.count_nonzero(~self.found_in(other) & ~np.isin(self.names, other.names)))

    def lacks_failures_of(self, other: "ResultFile") -> bool:
        return not np.isin(other.failed, self.failed).all()
