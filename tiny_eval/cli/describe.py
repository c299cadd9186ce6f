"""`tiny-eval describe`."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Exit, Option

from tiny_eval.cli import options
from tiny_eval.model.manifest import DEFAULT_MODEL


def describe(
    places: options.Inputs,
    labels: Annotated[str, Option(metavar="A,B,C", help="Also choose among these labels.")] = "",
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
    """Say what the model hears: genre, instruments, mood, voice, tempo, and which parts of the prompt."""
    options.single_threaded_blas()
    from tiny_eval.batch.request import Scored
    from tiny_eval.cli.emit import emit, exit_status
    from tiny_eval.cli.job import Job, Task, named_files, open_inputs, refuse_pairs
    from tiny_eval.io.output import Output
    from tiny_eval.io.result_rows import DESCRIPTION_COLUMNS, SAMPLING_COLUMNS, description_row
    from tiny_eval.io.writers import OutputRow
    from tiny_eval.model.bundle import Bundle
    from tiny_eval.model.describe import check_labels
    from tiny_eval.model.describe import describe as describe_encoding

    inputs = open_inputs(places, root, column, prompt, lyrics, ref_audio, sample_seconds)
    out = Output(output, format, named_files(inputs, lyrics), resume)
    bundle, choices = Bundle.load(model, device), options.comma_list(labels)
    check_labels(bundle, choices)

    def row(bundle: Bundle, scored: Scored) -> OutputRow:
        description = describe_encoding(bundle, scored.encodings[0], choices, scored.request.prompt)
        return description_row(bundle, scored, description)

    # A table's cells round the confidences, so rows that were written in one format are of no use in another.
    settings = f"describe {choices} as {out.format}"
    columns = [*DESCRIPTION_COLUMNS, *SAMPLING_COLUMNS * (sample_seconds is not None)]
    bare = partial(replace, lyrics="", reference=None)
    task = Task(row, columns, settings, refuse_pairs, bare, describes=True, scores=False)
    job = Job(bundle, inputs, task, options.comma_list(keep_columns))
    with out.locked(), closing(job.results(out, jobs)) as results:
        rows = (result.row for result in results)
        raise Exit(exit_status(*emit(rows, out, columns, job.kept_header(out), job.rows_per_table)))
