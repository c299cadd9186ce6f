"""`rank --from-scores FILE`: select among rows that are scored already."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tiny_eval.batch.request import Stored
from tiny_eval.cli.ranking import Ranking
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.curation.copying import Original
from tiny_eval.io.curation.originals import GuessedOriginals, ListedOriginals, locate
from tiny_eval.io.curation.score_file import ScoreFile
from tiny_eval.io.curation.selection import Candidates, Criteria, Entry, group_name
from tiny_eval.io.inputs import Inputs
from tiny_eval.io.output import Output
from tiny_eval.io.result_rows import SAMPLING_COLUMNS

_OPTIONAL_FIELDS = ("lyrics_match", *SAMPLING_COLUMNS)


def rank_scores(
    path: str, inputs: Inputs, criteria: Criteria, keep: Sequence[str], output: Output, copy_to: Path | None
) -> int:
    """`inputs` may have no places. If it has, they only say where the clips lie, and `--column` is for them."""
    file = ScoreFile(path, criteria.sort_by, {} if inputs.places else inputs.options.columns)
    candidates, group_by = Candidates(criteria), criteria.group_by
    for row in file:
        candidates.add(Entry(row, group_name(file.value(row, group_by)) if group_by and "error" not in row else ""))
    if not len(candidates.entries):
        failure = next(iter(candidates.failures), None)
        raise TinyEvalError(f"no row is usable; {failure['error']}" if failure else f"{path}: has no rows")
    named = [file.column("--keep-columns", name) for name in keep if name != "all"]
    grouping = [file.column("--group-by", group_by)] if group_by and group_by != "folder" else []
    every = [name for name in file.columns if not keep or "all" in keep or name in _OPTIONAL_FIELDS]
    selection = candidates.select()

    kept = (candidates.entries[index].row for index in selection.kept.tolist())
    roots = [inputs.options.root] if inputs.options.root else [Path(), Path(path).parent]
    original: Callable[[Entry], Original | None]
    if inputs.places and (copy_to or output.format == "paths"):
        original = ListedOriginals(inputs, kept).find
    elif copy_to:
        original = GuessedOriginals(roots, kept, (entry.row["audio"] for entry in candidates.entries)).find
    else:
        original = lambda entry: Original(Stored("", locate(entry.row["audio"], roots)), (), {})  # noqa: E731
    columns = list(dict.fromkeys([*every, *named, *grouping]))
    return Ranking(candidates, selection, columns, original).deliver(output, copy_to)
