"""Command-line options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

_FORMAT_HELP = "By default from the output's extension, else JSONL; a terminal gets a table."

Inputs = Annotated[
    list[str],
    Argument(metavar="INPUT...", help="Row files, audio files, URLs, folders, tar shards or Parquet; - reads JSONL."),
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=NAME", help="Read FIELD from your column NAME; may be repeated."),
]
Prompt = Annotated[
    str | None,
    Option("--prompt", metavar="TEXT", help='The prompt for every row, in place of its own; "" for none.'),
]
Lyrics = Annotated[
    Path | None,
    Option("--lyrics", metavar="FILE", help="A text or LRC file: the lyrics for every row, in place of its own."),
]
RefAudio = Annotated[
    str | None,
    Option("--ref-audio", metavar="FILE", help="The reference audio for every row, in place of its own."),
]
SampleSeconds = Annotated[
    float | None, Option(metavar="S", help="Hear at most about S seconds of each clip, spread evenly over it.")
]
KeepColumns = Annotated[
    str, Option("--keep-columns", metavar="A,B|all", help="Copy these input columns to the output.")
]
OutputFile = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write the rows here.")]
Format = Annotated[Literal["jsonl", "csv", "tsv"] | None, Option(case_sensitive=False, help=_FORMAT_HELP)]
RankFormat = Annotated[Literal["jsonl", "csv", "tsv", "paths"] | None, Option(case_sensitive=False, help=_FORMAT_HELP)]
Model = Annotated[str, Option(metavar="NAME|DIR", help="A shipped size, or a bundle's folder.")]
Jobs = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Cores to use; by default all that are allowed.")
]
Device = Annotated[str, Option(metavar="cpu|cuda|cuda:N", parser=str.lower, help="Where the audio graph runs.")]
Resume = Annotated[bool, Option("--resume", help="Reuse the rows already scored for --output.")]
Root = Annotated[
    Path | None,
    Option(
        exists=True, file_okay=False, metavar="DIR", help="Where relative paths start; by default the input's folder."
    ),
]


def comma_list(text: str) -> list[str]:
    """The names in `a, b,c`, each once."""
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def single_threaded_blas() -> None:
    """Scoring is parallel over files. BLAS's own threads would only spin, and slow numpy's import."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
