"""MusicCaps' captions and aspect lists, as text for the text encoder to learn from."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tiny_eval.errors import TinyEvalError
from tiny_eval.io.parsers import read_records
from tiny_eval.io.schema import Row

MusicCaps = Annotated[Path | None, Option(exists=True, dir_okay=False, help="MusicCaps' CSV, for its text alone.")]


def read_captions(musiccaps: Path) -> str:
    """One on each line."""
    texts: list[str] = []
    for record in read_records(musiccaps, {"caption"}):
        if record.error:
            raise TinyEvalError(f"{record.place}: {record.error}")
        texts += map(Row(record.fields).text, ("caption", "aspect_list"))
    if not any(texts):
        raise TinyEvalError(f"{musiccaps}: holds no captions; give MusicCaps' musiccaps-public.csv")
    return "".join(" ".join(text.strip("[]").replace("'", "").split()) + "\n" for text in texts)
