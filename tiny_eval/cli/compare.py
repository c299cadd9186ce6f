"""`tiny-eval compare`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from tiny_eval.cli import options
from tiny_eval.errors import TinyEvalError
from tiny_eval.model.manifest import DEFAULT_MODEL


def compare(
    places: Annotated[
        list[str], Argument(metavar="INPUT...", help="One for each system, or rows of several systems with --by.")
    ],
    by: Annotated[
        str | None, Option(metavar="FIELD", help="What names a row's system: a column, folder, prompt or heard_genre.")
    ] = None,
    prompts: Annotated[
        Path | None, Option(metavar="FILE", help="The prompts: a line for each numbered clip, or rows with ids.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page to read and listen to.")] = None,
    prompt: options.Prompt = None,
    lyrics: options.Lyrics = None,
    ref_audio: options.RefAudio = None,
    sample_seconds: options.SampleSeconds = None,
    column: options.Columns = None,
    root: options.Root = None,
    output: options.OutputFile = None,
    format: Annotated[
        Literal["jsonl", "csv", "tsv", "markdown", "latex"] | None,
        Option(
            case_sensitive=False, help="By default from the output's extension, else JSONL; a terminal gets a table."
        ),
    ] = None,
    model: options.Model = DEFAULT_MODEL,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Compare systems on one list of prompts: mean scores, win rates and p-values."""
    if prompts and prompt is not None:
        raise TinyEvalError("--prompt and --prompts both give the prompts; drop one")

    options.single_threaded_blas()
    from tiny_eval.cli.job import named_files, open_inputs
    from tiny_eval.comparison.analysis import compare_systems
    from tiny_eval.comparison.output import format_of, write_result
    from tiny_eval.comparison.systems import Systems
    from tiny_eval.io.output import Output, check_report
    from tiny_eval.model.bundle import Bundle

    read = named_files(open_inputs(places, ref_audio=ref_audio), prompts, lyrics)
    out = Output(output, format or format_of(output), read)
    if report:
        check_report(report, output, read)
    systems = Systems(
        places, by, prompts, lambda some: open_inputs(some, root, column, prompt, lyrics, ref_audio, sample_seconds)
    )
    with out.locked(), ExitStack() as stack:
        bundle, page = Bundle.load(model, device), None
        if report:
            from tiny_eval.report.comparison import write_comparison
            from tiny_eval.report.page import Page

            page = stack.enter_context(Page(report))
        takes, failures = systems.score(bundle, jobs, page.watch if page else None)
        comparison = compare_systems(takes, failures, bundle.manifest.label)
        try:
            write_result(comparison, out, output)
        finally:  # a reader such as `head` may close the pipe
            if page:
                write_comparison(page, bundle, comparison)
    raise Exit(1 if failures else 0)
