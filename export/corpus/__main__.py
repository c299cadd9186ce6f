"""Build the training corpus. An interrupted run continues where it stopped."""

import json
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Annotated

import soundfile
from typer import Argument, Option, Typer

from tiny_eval.errors import TinyEvalError, needs_extra
from tiny_eval.export.corpus.captions import MusicCaps, read_captions
from tiny_eval.io.atomic import write_text
from tiny_eval.io.cache import cache_folder
from tiny_eval.io.columns import parse_columns
from tiny_eval.io.program import run_program
from tiny_eval.io.terminal import say

app = Typer(add_completion=False, pretty_exceptions_enable=False)

_CORPUS_BYTES = 22e9


def _check_machine(out: Path) -> None:
    """For what would otherwise fail only after hours."""
    from tiny_eval.export.preflight import Space, check_space

    for module in ("music21", "pretty_midi"):
        import_module(module)
    try:
        import_module("fluidsynth")
    except ModuleNotFoundError:
        raise
    except ImportError:  # the package is there, but not the library that it wraps
        raise TinyEvalError("rendering scores needs FluidSynth; run `apt-get install libfluidsynth3`") from None
    written = sum(path.stat().st_size for path in out.glob("audio/*/*.flac"))
    check_space([Space(out, max(0, _CORPUS_BYTES - written), "the corpus", "OUT")])


@app.command()
def build(
    out: Annotated[Path, Argument(help="The folder to fill; it takes about 22 GB.")],
    generated: Annotated[
        list[Path] | None,
        Option(exists=True, help="Your clips: a folder, or rows with prompts or tags; may be repeated."),
    ] = None,
    musiccaps: MusicCaps = None,
    only: Annotated[bool, Option("--only-generated", help="Leave out Debian's audio and the rendered scores.")] = False,
    column: Annotated[list[str] | None, Option(metavar="FIELD=NAME", help="Read FIELD from your column NAME.")] = None,
) -> None:
    """Write OUT/corpus.jsonl and its audio, for `tiny-eval export --teacher open --data OUT/corpus.jsonl`."""
    with needs_extra("export" if only else "corpus"):
        from tiny_eval.export.corpus import recipe, sources
        from tiny_eval.export.data.dataset import read_training_data

        data = [read_training_data(path, None, parse_columns(column)).on_disk() for path in generated or ()]
        recordings = [recording for part in data for recording in part.recordings]
        captions = read_captions(musiccaps) if musiccaps else None
        if not only:
            _check_machine(out)
        works = list(sources.works(recordings, None if only else cache_folder() / "debian"))
        out.mkdir(parents=True, exist_ok=True)
        rows = recipe.write_all(works, out)
    write_text(out / "corpus.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    if captions:
        write_text(out / "captions.txt", captions)
    hours: Counter[str] = Counter()
    for row in rows:
        hours[row["origin"]] += soundfile.info(out / row["audio"]).duration / 3600
    say(f"{len(rows):,} excerpts: " + ", ".join(f"{value:.1f} h {origin}" for origin, value in hours.most_common()))


if __name__ == "__main__":
    run_program(app)
