"""`--resume`: which rows of earlier runs still answer the input."""

import os
from contextlib import suppress

from tiny_eval.batch.request import Request
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.output_file import OutputFile
from tiny_eval.io.result_file import ResultFile, result_key
from tiny_eval.io.stamp import all_clips, local_path
from tiny_eval.io.terminal import say
from tiny_eval.io.writers import OutputRow
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.manifest import shipped_models


class EarlierRows:
    """The scored rows that lie in and beside an output file. Failed rows are left out, to be tried again."""

    def __init__(self, output: OutputFile, bundle: Bundle, sample_seconds: float | None, with_output: bool) -> None:
        """`with_output` is false where the file itself holds a selection, and only those beside it hold every row."""
        self._model = bundle.manifest.label
        partials = [ResultFile(path) for path in output.beside("partial")]
        files = [ResultFile(output.path)] if with_output and output.path.exists() else []
        if latest := max([*partials, *files], key=lambda file: file.modified, default=None):
            _check(latest, bundle, sample_seconds)
        # Each resumed run copies the rows before it, so a job that is often stopped would fill the disk.
        for partial in sorted(partials, key=lambda file: -file.results.size):
            if not partial.problem and any(partial.found_in(larger).all() for larger in files):
                partial.path.unlink()
            else:
                files.append(partial)
        self._files = [*files, *map(ResultFile, output.beside("previous"))]

    def find(self, request: Request) -> OutputRow | None:
        """The row for a `stamped` request, wherever it stood in the input."""
        key = result_key(self._model, request.digest, request.sample_id)
        for file in self._files:
            if row := file.find(key):
                return row
        unstamped = result_key(self._model, request.former_digest, request.sample_id)
        for file in self._files:
            if (row := file.find(unstamped)) and not _changed_since(request, file.modified):
                return row
        return None


def _check(file: ResultFile, bundle: Bundle, sample_seconds: float | None) -> None:
    """Refuse what is probably a mistake: a file of something else, or scores that cannot be compared."""
    path, manifest = file.path, bundle.manifest
    if file.problem:
        raise TinyEvalError(f"{path}: is not a result file of tiny-eval ({file.problem}); it cannot be resumed")
    for other in file.sample_seconds - {sample_seconds}:
        was, now = map(_sampling_text, (other, sample_seconds))
        raise TinyEvalError(f"{path}: was scored {was}, and this run is {now}; give the same, or start a new file")
    for model in sorted(file.models - {manifest.label}):
        is_upgrade = model.startswith(f"{manifest.name}-{manifest.precision}-")
        if not (is_upgrade and bundle.folder in shipped_models().values()):
            raise TinyEvalError(f"{path}: was scored by {model}, not {manifest.label}; start a new file")
        say(f"{path} was scored by {model}, which is now {manifest.label}, so its rows are scored again.")


def _sampling_text(seconds: float | None) -> str:
    return f"with --sample-seconds {seconds:g}" if seconds else "without --sample-seconds"


def _changed_since(request: Request, time_ns: int) -> bool:
    """All that can be asked about a row that has no stamp."""
    for path in filter(None, map(local_path, all_clips(request))):
        with suppress(OSError, ValueError):
            if os.stat(path).st_mtime_ns > time_ns:
                return True
    return False
