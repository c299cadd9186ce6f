"""The end of every run of `rank`: the kept rows, their copies and the summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tiny_eval.cli.emit import emit, exit_status
from tiny_eval.clip import public_url
from tiny_eval.io.curation.copying import Original, copy_all
from tiny_eval.io.curation.selection import Candidates, Entry, Selection
from tiny_eval.io.curation.summary import summary
from tiny_eval.io.output import Output
from tiny_eval.io.result_rows import SCORE_COLUMNS, score_columns
from tiny_eval.io.terminal import say
from tiny_eval.io.writers import OutputRow


@dataclass(frozen=True)
class Ranking:
    candidates: Candidates
    selection: Selection
    columns: Sequence[str]  # all that the rows are written with, ours and the user's
    original: Callable[[Entry], Original | None]  # where a kept row's clip lies; only for copies and paths

    def kept(self) -> Iterator[Entry]:
        return map(self.candidates.entries.__getitem__, self.selection.kept.tolist())

    def deliver(self, output: Output, copy_to: Path | None) -> int:
        """The exit status. Copies come first, since a reader of the rows such as `head` may close the pipe."""
        not_copied = self._copy(copy_to) if copy_to else 0
        has_lyrics, sampled = "lyrics_match" in self.columns, "heard_seconds" in self.columns
        ours = score_columns(singles=True, pairs=False, lyrics_match=has_lyrics, digest=False, sampled=sampled)
        theirs = [name for name in self.columns if name not in SCORE_COLUMNS]
        written = frozenset([*ours, *theirs])
        kept = map(self._as_path, self.kept()) if output.format == "paths" else (entry.row for entry in self.kept())
        rows = (_only(row, written) for part in (kept, self.candidates.failures) for row in part)
        _, failed = emit(rows, output, ours, theirs, selection=True)
        status = exit_status(len(self.candidates.entries) + len(self.candidates.failures) - failed, failed)
        criteria = self.candidates.criteria
        if len(self.candidates.entries) and (criteria.drops_rows or copy_to):
            say(summary(self.candidates, self.selection))
        return 1 if not_copied else status

    def _copy(self, folder: Path) -> int:
        originals, missing = [], []
        for entry in self.kept():
            if original := self.original(entry):
                originals.append(original)
            else:
                missing.append(entry.row["audio"])
        if missing:
            say(f"Not copied: {len(missing):,} clips were not found, such as {missing[0]}; name the scored INPUT too.")
        return len(missing) + (copy_all(originals, folder) if originals else 0)

    def _as_path(self, entry: Entry) -> OutputRow:
        """With `audio` as a path from the present folder. A shard's member keeps the name that it has."""
        row, original = entry.row, self.original(entry)
        path = row["audio"]
        if original and original.audio.member is None and Path(original.audio.location) != Path(path):
            path = public_url(original.audio.location)
        if "\n" in path or "\r" in path:  # a command would take the second line for another file
            error = f"{path!r}: has a line break, so it cannot be in a list of paths; use --format jsonl"
            return {"sample_id": row["sample_id"], "error": error}
        return row | {"audio": path}


def _only(row: OutputRow, columns: Iterable[str]) -> OutputRow:
    return {name: value for name, value in row.items() if name in columns}
