"""MusicCaps' captions and aspect lists, as text for the text encoder to learn from."""

import csv
from pathlib import Path
from typing import Annotated

from typer import Option

from tiny_eval.errors import TinyEvalError
from tiny_eval.io.parsers import open_text

MusicCaps = Annotated[Path | None, Option(exists=True, dir_okay=False, help="MusicCaps' CSV, for its text alone.")]


def read_captions(musiccaps: Path) -> str:
    """One on each line."""
    with open_text(musiccaps) as file:
        texts = [entry.get(name) for entry in csv.DictReader(file) for name in ("caption", "aspect_list")]
    if not any(texts):
        raise TinyEvalError(f"{musiccaps}: has no `caption` column; give MusicCaps' musiccaps-public.csv")
    return "".join(" ".join((text or "").strip("[]").replace("'", "").split()) + "\n" for text in texts)
