"""`tiny-eval score`, and the same under the name that MIREX calls."""

from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

from typer import Exit, Option, Typer

from tiny_eval.cli import options
from tiny_eval.model.manifest import DEFAULT_MODEL

_MirexPath = Annotated[str, Option("--path", metavar="INPUT", help="The rows to score: JSON or JSONL, or CSV or TSV.")]
_MIREX_HELP = (
    "The MIREX entry point: `tiny-eval score INPUT`, with a prediction even for a pair that fails, and no table."
)


def _command(is_mirex: bool) -> Callable[..., None]:
    """Typer reads a command's options from its signature. These two differ only in how they are given their input."""
    input_type: Any = _MirexPath if is_mirex else options.Inputs

    def score(
        places: input_type,
        prompt: options.Prompt = None,
        lyrics: options.Lyrics = None,
        ref_audio: options.RefAudio = None,
        sample_seconds: options.SampleSeconds = None,
        column: options.Columns = None,
        keep_columns: options.KeepColumns = "",
        root: options.Root = None,
        resume: options.Resume = False,
        output: options.OutputFile = None,
        format: options.Format = None,
        model: options.Model = DEFAULT_MODEL,
        jobs: options.Jobs = None,
        device: options.Device = "cpu",
    ) -> None:
        """Score single clips or pairs."""
        options.single_threaded_blas()
        from tiny_eval.cli.emit import emit, exit_status
        from tiny_eval.cli.job import Job, Task, named_files, open_inputs
        from tiny_eval.io.output import Output
        from tiny_eval.io.result_rows import score_columns
        from tiny_eval.model.bundle import Bundle

        inputs = open_inputs([places] if is_mirex else places, root, column, prompt, lyrics, ref_audio, sample_seconds)
        out = Output(output, format, named_files(inputs, lyrics), resume, table=not is_mirex)
        task = Task(predicts_every_pair=is_mirex)
        job = Job(Bundle.load(model, device), inputs, task, options.comma_list(keep_columns))
        kinds = inputs.kinds() if out.format != "jsonl" else set()  # a header names every column before the first row
        has_asr, sampled = job.bundle.manifest.asr is not None, sample_seconds is not None
        columns = score_columns(1 in kinds, kinds != {1}, has_asr, digest=True, sampled=sampled)
        with out.locked(), closing(job.results(out, jobs)) as results:
            rows = (result.row for result in results)
            status = exit_status(*emit(rows, out, columns, job.kept_header(out), job.rows_per_table))
        raise Exit(status)

    return score


score = _command(is_mirex=False)
mirex_app = Typer(add_completion=False, pretty_exceptions_enable=False)
mirex_app.command("mirex", help=_MIREX_HELP)(_command(is_mirex=True))
