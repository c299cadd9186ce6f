"""Which of the user's columns holds each field: by its usual names, or as `--column` says."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tiny_eval.errors import TinyEvalError


class InputOptions(NamedTuple):
    """`prompt`, `lyrics` and `ref_audio` replace every row's own; None leaves it, and "" ignores it."""

    root: Path | None = None
    columns: Mapping[str, str] = {}  # our field -> the user's column
    prompt: str | None = None
    lyrics: str | None = None  # the text, not its file
    ref_audio: str | None = None
    sample_seconds: float | None = None  # for the clips that are scored; a reference is heard whole


def parse_columns(mappings: Iterable[str] | None) -> dict[str, str]:
    """The values of `--column FIELD=NAME`. An empty NAME says that no column holds the field."""
    columns: dict[str, str] = {}
    for mapping in mappings or ():
        name, equals, column = (part.strip() for part in mapping.partition("="))
        if not (name and equals):
            raise TinyEvalError(f"--column {mapping}: write it as FIELD=NAME, such as --column prompt=text_prompt")
        if columns.setdefault(name, column) != column:
            raise TinyEvalError(f"--column gives {name} twice, as {columns[name]} and {column}; keep one")
    return columns


@lru_cache(1024)
def field_key(name: str) -> str:
    """`Audio-A`, `audio_a` and ` audioA` are one field."""
    return re.sub(r"[\W_]+", "", name).casefold()


def _locations(*stems: str) -> list[str]:
    return [stem + ending for stem in stems for ending in ("", "_path", "_url", "_file", "_file_name", "_file_path")]


def _side(letter: str, digit: str) -> tuple[str, ...]:
    sided_last = (f"audio_{word}_{side}" for word in ("path", "url", "file") for side in (letter, digit))
    return (*_locations(f"audio_{letter}", f"audio{digit}", f"{letter}_audio"), *sided_last)


def _times(edge: str, side: str) -> tuple[str, ...]:
    return tuple(f"{edge}{unit}{side}" for unit in ("_time", "", "_seconds", "_sec"))


# Each field's names. The first that a row fills wins.
ROW_FIELDS: dict[str, tuple[str, ...]] = {
    "sample_id": ("sample_id", "battle_uuid", "uuid", "id"),
    "audio": ("audio", "audio-path", "path", "file_name", *_locations("audio")[2:], "file_path", "wav_path"),
    "audio_a": _side("a", "1"),
    "audio_b": _side("b", "2"),
    "prompt": (
        *("prompt", "text", "prompt_detailed", "text_prompt", "prompt_text", "prompts"),
        *("caption", "description", "captions"),
    ),
    "lyrics": ("lyrics", "lyric", "lyrics_text"),
    "ref_audio": tuple(_locations("ref_audio", "reference_audio")),
    **{f"{edge}_time{side}": _times(edge, side) for side in ("", "_a", "_b") for edge in ("start", "end")},
}
CLIP_FIELDS = ("audio", "audio_a", "audio_b")
AUDIO_FIELDS = (*CLIP_FIELDS, "ref_audio")
AUDIO_COLUMNS = frozenset(field_key(name) for audio in CLIP_FIELDS for name in ROW_FIELDS[audio])
# What databases, pandas and R write into a table's empty cell.
_NULL_WORDS = frozenset({"null", "NULL", "None", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N"})

Filled = dict[str, tuple[str, Any]]  # field -> the column that it was read from, and its value


def is_absent(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip() or value.strip() in _NULL_WORDS
    return value is None or (isinstance(value, float) and math.isnan(value))


def column_value(fields: Mapping[str, Any], name: str) -> Any:
    """The column of this name, in any letter case or punctuation; `meta.genre` looks inside an object. Else None."""
    if name in fields:
        return fields[name]
    key = field_key(name)
    if (column := next((column for column in fields if key and field_key(column) == key), None)) is not None:
        return fields[column]
    outer, dot, inner = name.partition(".")
    return column_value(nested, inner) if dot and isinstance(nested := column_value(fields, outer), dict) else None


class Columns:
    """A mapped field is read from its column alone, and that column is not also read under its own name."""

    def __init__(self, mapping: Mapping[str, str], names: Mapping[str, tuple[str, ...]] = ROW_FIELDS) -> None:
        fields = {field_key(name): ours for ours, spellings in names.items() for name in spellings}
        if unknown := next((name for name in mapping if field_key(name) not in fields), None):
            turned = f"{mapping[unknown]}={unknown}" if field_key(mapping[unknown]) in fields else None
            advice = f"our field comes first: --column {turned}" if turned else f"the fields are {', '.join(names)}"
            raise TinyEvalError(f"--column {unknown}={mapping[unknown]}: `{unknown}` is not a field; {advice}")
        self.mapping = {fields[field_key(name)]: column for name, column in mapping.items()}
        unused = set(self.mapping)
        if self.mapping.get("audio"):  # one clip is asked for, even of a row that has a pair
            unused |= {"audio_a", "audio_b"}
        taken = set(map(field_key, self.mapping.values()))
        self._keys = {
            ours: [key for key in map(field_key, spellings) if key not in taken]
            for ours, spellings in names.items()
            if ours not in unused
        }
        self.plan = lru_cache(256)(self._plan)

    def keys(self, fields: Iterable[str]) -> set[str]:
        """The `field_key` of every column that may hold one of these fields."""
        fields = list(fields)
        mapped = (self.mapping.get(ours, "") for ours in fields)
        keys = {field_key(name) for column in mapped if column for name in (column, column.partition(".")[0])}
        return keys | {key for ours in fields for key in self._keys.get(ours, ())}

    def _plan(self, header: tuple[str, ...]) -> dict[str, list[str]]:
        """For each field that the header has, its columns, best first."""
        by_key: dict[str, list[str]] = {}
        for column in reversed(header):
            by_key.setdefault(field_key(column), []).append(column)
        plan = {ours: [column for key in keys for column in by_key.get(key, ())] for ours, keys in self._keys.items()}
        for ours, column in self.mapping.items():
            if column and (field_key(column) in by_key or field_key(column.partition(".")[0]) in by_key):
                plan[ours] = [column]
        return {ours: columns for ours, columns in plan.items() if columns}

    def read(self, fields: Mapping[str, Any]) -> Filled:
        """Blanks, nulls and NaNs are absent, but an id may be any word."""
        filled = {}
        for ours, columns in self.plan(tuple(fields)).items():
            for column in columns:
                value = column_value(fields, column)
                if not is_absent(value) or (ours == "sample_id" and isinstance(value, str) and value):
                    filled[ours] = column, value
                    break
        return filled

    def require(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Refuse a mapped column that no row has. It reads no further than it must."""
        missing, seen = {ours: column for ours, column in self.mapping.items() if column}, dict[str, None]()
        for fields in rows if missing else ():
            present = dict.fromkeys(fields, True)  # so that an empty cell counts
            missing = {
                ours: column
                for ours, column in missing.items()
                if column_value(present, column) is None and column_value(fields, column) is None
            }
            if not missing:
                return
            if len(seen) < 30:
                seen.update(dict.fromkeys(fields))
        for ours, column in missing.items():
            names = ", ".join(name for name in seen if "://" not in name)[:400] or "none"
            raise TinyEvalError(f"--column {ours}={column}: no row has `{column}`; the columns are: {names}")
