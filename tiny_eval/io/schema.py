"""The row contract: what each field's value means, and the request that a record makes."""

import json
import math
import re
import unicodedata
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiny_eval.batch.request import Failure, Request, SampleId
from tiny_eval.clip import Clip, is_url, public_url
from tiny_eval.errors import TinyEvalError
from tiny_eval.io import hints
from tiny_eval.io.columns import Columns, Filled, InputOptions, field_key, is_absent
from tiny_eval.io.parsers import is_undecoded
from tiny_eval.io.paths import finder, locate
from tiny_eval.io.records import AudioFile, Record, excerpt, without_secrets

_SIDES_AND_SINGLE = ("audio_a", "audio_b", "audio")
# The parameters that S3, Google Cloud, Azure, CloudFront and plain token schemes change when they sign a URL again.
_SIGNATURE = (
    r"(?i)x-(amz|goog|oss)-.*|.*(token|signature|secret|expires|accesskeyid|accessid|api_?key)|policy|key-pair-id|auth|jwt"
    r"|sig|s[eprtv]|spr|sip|sk[a-z]{1,3}|exp|hmac"
)


class Row:
    """A record's fields, whatever their letter case and punctuation. Blanks, nulls and NaNs are absent."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._keys = {field_key(name) for name in fields}
        self._values = {field_key(name): value for name, value in fields.items() if not is_absent(value)}

    def names(self, *names: str) -> bool:
        return any(field_key(name) in self._keys for name in names)

    def get(self, *names: str) -> Any:
        return next((self._values[key] for key in map(field_key, names) if key in self._values), None)

    def inside(self, name: str) -> "Row":
        """The fields of a nested object; none if it is something else."""
        return Row(value if isinstance(value := self.get(name), dict) else {})

    def text(self, *names: str) -> str:
        return _text(names[0], self.get(*names))


def _text(column: str, value: Any, separator: str = ", ") -> str:
    if isinstance(value, dict):  # Music Arena's raw battles
        if not Row(value).names("prompt", "overall_prompt"):
            raise TinyEvalError(f"`{column}` is an object with no `prompt` in it; give text")
        return Row(value).text("prompt", "overall_prompt")
    if isinstance(value, list):  # tags, or lines of lyrics
        value = separator.join(str(item) for item in value if item is not None)
    if isinstance(value, bytes):  # from a Parquet writer that does not mark its text
        value = value.decode("utf-8-sig", "surrogateescape")
    if is_undecoded(text := "" if value is None else str(value)):
        raise TinyEvalError(f"`{column}` is not UTF-8 text; save the file as UTF-8")
    return text


def _location(column: str, value: Any) -> str | AudioFile:
    if isinstance(value, dict):  # a Hugging Face audio column
        value = Row(value).get("path") or value
    if not isinstance(value, str | AudioFile):
        raise TinyEvalError(f"`{column}` is {excerpt(value)}; give a path or an http(s) URL as text")
    return value


def _seconds(column: str, value: Any) -> float:
    """A number, perhaps with a decimal comma, or a clock time such as 1:30 or 00:01:30."""
    text = str(value).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise TinyEvalError(f"`{column}` is {text!r}, where the comma may mean two things; write it with a point")
    try:
        parts = [float(part) for part in text.removesuffix("s").replace(",", ".").split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or (len(parts) > 1 and "-" in text):
        edge = "end" if "end" in column.lower() else "start"
        raise TinyEvalError(
            f"`{column}` is {excerpt(text)!r}; give seconds, such as 12.5 or 1:30, "
            f"or --column {edge}_time= if it is not a time in the clip"
        )
    return float(sum(part * 60**power for power, part in enumerate(reversed(parts))))


def unsigned(text: str) -> str:
    """A URL's public form, the same however often the URL is signed again. Other text is unchanged."""
    if "://" not in text or not is_url(text.strip()):
        return text
    address, _, query = text.strip().partition("?")
    if "@" in query and public_url(address + "?").count("/") < 3:  # a password may hold the question mark
        return public_url(text)
    kept = [part for part in query.split("&") if part and not re.fullmatch(_SIGNATURE, part.partition("=")[0])]
    return public_url(f"{address}?{'&'.join(kept)}" if kept else address)


def _digest(texts: list[str], clips: tuple[Clip, ...]) -> str:
    """The same however an editor saves the row's spaces and accents."""
    words = [unicodedata.normalize("NFKC", text).split() for text in texts]
    asked = json.dumps([words, [(clip.start_time, clip.end_time) for clip in clips]])
    return f"x{zlib.crc32(asked.encode()):08x}"  # the letter keeps a spreadsheet from reading it as a number


class Schema:
    """Turns records into requests, under one run's options."""

    def __init__(self, options: InputOptions) -> None:
        self.options, self.columns = options, Columns(options.columns)
        self._find = finder(options.root or Path())
        self._reference = Clip(locate(options.ref_audio)) if options.ref_audio else None

    def ignores(self, record: Record) -> bool:
        """With `--prompt ""`, sidecars are only columns: none changes a score, unless `--column` names it."""
        return bool(record.sidecars) and self.options.prompt == ""

    def request(self, record: Record) -> Request | Failure:
        filled, error = self.columns.read(record.fields), record.error
        if self.ignores(record):
            filled, error = {ours: found for ours, found in filled.items() if ours in self.columns.mapping}, None
        sample_id = _sample_id(filled) if "sample_id" in filled else record.default_id or record.number
        fields = without_secrets(record.fields)
        try:
            if error:
                raise TinyEvalError(error)
            return self._request(record, filled, sample_id, fields)
        except (TinyEvalError, RecursionError) as problem:
            reason = problem if isinstance(problem, TinyEvalError) else "is nested too deeply"
            message = f"{record.place}: {reason}" if record.place else str(reason)
            return Failure(sample_id, message, fields, self._named_sides(record, filled))

    def _named_sides(self, record: Record, filled: Filled) -> tuple[bool, ...]:
        """Of a pair that makes no request, a side counts as readable only if the other names no audio."""
        a, b, single = (isinstance(filled.get(ours, ("", None))[1], str | AudioFile) for ours in _SIDES_AND_SINGLE)
        planned = self.columns.plan(tuple(record.fields))
        if record.audio or not (a or "audio_b" in filled or ("audio_a" in planned and not single)):
            return ()
        return (a or single) and not b, b and not (a or single)

    def _request(self, record: Record, filled: Filled, sample_id: SampleId, fields: dict[str, Any]) -> Request:
        options, find = self.options, record.find or self._find
        prompt, lyrics, reference, like = options.prompt, options.lyrics, self._reference, options.ref_audio or ""
        if prompt is None:
            prompt = _text(*filled["prompt"]) if "prompt" in filled else ""
        if lyrics is None:
            lyrics = _text(*filled["lyrics"], "\n") if "lyrics" in filled else ""
            detailed = record.fields.get("prompt_detailed")  # Music Arena's raw battles
            if (
                not lyrics
                and "lyrics" not in self.columns.mapping
                and isinstance(detailed, dict)
                and "prompt" in filled
            ):
                lyrics = _text("lyrics", Row(detailed).get("lyrics"), "\n")
        if options.ref_audio is None and "ref_audio" in filled:
            named = _location(*filled["ref_audio"])
            like, reference = (named, find(named).clip()) if isinstance(named, str) else (named.shown, named.clip())
        spelt = [_location(*filled[ours]) if ours in filled and not record.audio else "" for ours in _SIDES_AND_SINGLE]
        a, b, single = spelt[0], spelt[1], record.audio or spelt[2]
        if b and (a or single):  # CMI-RewardBench pairs `audio-path` with `audio2`
            sides = {"_a": a or single, "_b": b}
        elif single and not a:
            sides = {"": single}
        else:
            problem = "names no audio; give `audio`, or `audio_a` and `audio_b`"
            if a or b:
                problem = f"has no `audio_{'b' if a else 'a'}`; a pair needs both sides, and one clip is `audio`"
            raise TinyEvalError(problem + hints.audio_advice(record.fields, self.columns.plan(tuple(record.fields))))
        files = [find(side) if isinstance(side, str) else side for side in sides.values()]
        clips = tuple(file.clip(*_span(filled, side)) for side, file in zip(sides, files, strict=True))
        if options.sample_seconds:
            clips = tuple(replace(clip, sample_seconds=options.sample_seconds) for clip in clips)
        names = [name if isinstance(name, str) else _name(name) for name in (a, b, single, like)]
        public = [unsigned(name) for name in names]
        return Request(
            *(sample_id, clips, prompt, lyrics, reference, files[0].shown if len(files) == 1 else "", fields),
            digest=_digest([*public, prompt, lyrics], clips),
            former_digest=_digest([*names, prompt, lyrics], clips) if public != names else "",
            files=tuple(file.stored for file in files),
            sidecars=record.sidecars,
        )


def _name(file: AudioFile) -> str:
    return file.stored.location if is_url(file.stored.location) else file.shown


def _sample_id(filled: Filled) -> SampleId:
    value = filled["sample_id"][1]
    if isinstance(value, int | float):
        return str(value) if value in (math.inf, -math.inf) else value
    return str(without_secrets(unsigned(value) if isinstance(value, str) else value))


def _span(filled: Filled, side: str) -> tuple[float, float | None]:
    start, end = (filled.get(edge + side) or filled.get(edge) for edge in ("start_time", "end_time"))
    return _seconds(*start) if start else 0.0, _seconds(*end) if end else None
