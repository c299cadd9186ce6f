"""`tiny-eval export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from tiny_eval.cli.options import Columns, Root
from tiny_eval.errors import needs_extra


def export(
    quantize: Annotated[Literal["int8", "none"], Option(help="The precision of the graphs.")] = "int8",
    teacher: Annotated[
        str | None,
        Option(metavar="cmi-rm|open|DIR", help="Whom to learn from; cmi-rm when --data or --size full is given."),
    ] = None,
    data: Annotated[Path | None, Option(exists=True, metavar="PATH", help="A folder of audio, or a row file.")] = None,
    size: Annotated[Literal["nano", "small", "base", "full"], Option(help="`full` is the whole of CMI-RM.")] = "small",
    lyrics: Annotated[str | None, Option(metavar="WHISPER", help="Add an ASR model, e.g. openai/whisper-tiny.")] = None,
    waveform_input: Annotated[bool, Option("--waveform-input", help="Add a graph that takes a waveform.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default a new folder under this one.")] = None,
    root: Root = None,
    epochs: Annotated[float | None, Option(min=0, help="Passes over --data; by default chosen from its size.")] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="With --teacher open: do not start from the shipped student.")
    ] = False,
    heads: Annotated[
        bool, Option("--heads", help="Keep the audio encoder of --teacher, and fit all the rest on --data.")
    ] = False,
    audiobox_clips: Annotated[
        int | None, Option(min=8, metavar="N", help="With --teacher open: the most clips that slow Audiobox labels.")
    ] = None,
    column: Columns = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="One seed gives one bundle.")] = 0,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Try the whole path on this many rows.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Make the checks, print the plan, and stop.")] = False,
) -> None:
    """Write a bundle: distill a student, convert CMI-RM, or quantize the shipped student afresh."""
    with needs_extra("export"):
        from tiny_eval.export.command import run
        from tiny_eval.export.job import Job
        from tiny_eval.io.columns import parse_columns

        job = Job(
            size=size,
            int8=quantize == "int8",
            teacher=teacher,
            data=data,
            root=root,
            epochs=epochs,
            lyrics=lyrics,
            waveform_input=waveform_input,
            out=out,
            from_scratch=from_scratch,
            columns=parse_columns(column),
            seed=seed,
            limit=limit,
            dry_run=dry_run,
            heads=heads,
            audiobox_clips=audiobox_clips,
        )
        run(job)
