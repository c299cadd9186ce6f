"""How each published data set lies on disk. Every layout comes out as records that `score` could read."""

import csv
import datetime
import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tiny_eval.audio.source import open_source
from tiny_eval.bench.datasets.splits import SPLIT_WORD
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.atomic import atomic
from tiny_eval.io.cache import cache_folder
from tiny_eval.io.columns import AUDIO_COLUMNS, CLIP_FIELDS, InputOptions, field_key
from tiny_eval.io.folders import has_audio_suffix, visible_files
from tiny_eval.io.inputs import Inputs
from tiny_eval.io.parsers import open_text, read_records
from tiny_eval.io.paths import default_root, finder
from tiny_eval.io.records import AudioFile, Finder, Record
from tiny_eval.io.schema import Row, Schema
from tiny_eval.io.terminal import say
from tiny_eval.io.trees import METADATA_NAMES, is_shard

Placed = Iterator[tuple[Record, Path]]  # each record, with the file or folder that it came from

_TABLE_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")


def month_of(unix_seconds: float) -> str:
    return (
        datetime.date(1970, 1, 1) + datetime.timedelta(seconds=unix_seconds / (1000 if unix_seconds > 1e11 else 1))
    ).isoformat()[:7]


def _files(folder: Path) -> list[Path]:
    """Links are not resolved: in the hub's cache they lead to `blobs/`, where files have no names."""
    return sorted(Path(os.path.abspath(name)) for name in visible_files(str(folder)))


def records(path: Path, options: InputOptions) -> Placed:
    if not path.exists():
        raise TinyEvalError(f"{path}: no such file or folder")
    files = _files(path) if path.is_dir() else [Path(os.path.abspath(path))]
    # CMI-RewardBench's `data/` holds these beside the whole downloads that they choose from.
    if chosen := [table for name in ("all_test.jsonl", "all_train.jsonl") if (table := path / name).is_file()]:
        say(f"Reading {', '.join(table.name for table in chosen)}.")
        return _read(chosen, options)
    if battles := [file for file in files if file.suffix == ".json" and "battle_data" in file.parts]:
        return _read(battles, options)
    sheets = [file for file in files if file.name == "scores.csv" and (file.parent.name == "music" or path.is_file())]
    if sheets and _has_column(sheets[0], {field_key("OVL")}):
        return _pam(sheets[0], options)
    lists = [file for file in files if file.name.endswith("_mos_list.txt")]
    if lists := [file for file in lists if SPLIT_WORD.match(file.name) or path.is_file()]:
        return _music_eval(lists, options)
    shards = [file for file in files if is_shard(str(file))]
    if any(_is_survey(file) for file in shards if file.suffix == ".parquet"):
        return _aime(_parquet_files_near(path))
    if not path.is_dir():
        return _read([path], options)
    takes = {file.with_suffix("") for file in files if has_audio_suffix(file.name)}
    tables = [file for file in files if file.suffix in _TABLE_SUFFIXES and file.with_suffix("") not in takes]
    named = [file for file in tables if file.stem.startswith(("metadata", "all_")) or SPLIT_WORD.search(file.stem)]
    manifests = [file for file in named if _has_column(file, Schema(options).columns.keys(CLIP_FIELDS))]
    if all(file.name in METADATA_NAMES for file in manifests):  # which the folder's reader finds by itself
        has_parquet = any(file.suffix == ".parquet" for file in shards)
        manifests = shards if not manifests and (has_parquet or not takes) else []
    if manifests:
        say(f"Reading {', '.join(os.path.relpath(file, path) for file in manifests[:10])}.")
    return _read(manifests or [path], options)


def _has_column(path: Path, columns: set[str]) -> bool:
    try:
        first = zip(range(3), read_records(path, columns), strict=False)
        return any(Row(record.fields).names(*columns) for _, record in first)
    except TinyEvalError:
        return False


def _read(places: list[Path], options: InputOptions) -> Placed:
    """Through the reader of every command."""
    for place in places:
        find = None if options.root else _wide_finder(place)
        try:
            for record in Inputs([place], options).unchecked_records(say):
                if find and not record.default_id:
                    record.find = find
                yield record, place
        except TinyEvalError as error:
            if len(places) == 1:
                raise
            yield Record(0, "", {}, str(error), default_id=str(place)), place


def _wide_finder(table: Path) -> Finder:
    """A data set's paths may start above the table's folder, or with the name of the download's own folder."""
    own = default_root(table)
    finders = [finder(folder) for folder in (own, *Path(os.path.abspath(table)).parents[1:3])]
    is_inside_download = not (own / "cmi-pref").exists() and (own / "gen-audio").exists()

    @cache  # votes name each clip many times
    def find(spelt: str) -> AudioFile:
        spelt = spelt.removeprefix("cmi-pref/") if is_inside_download else spelt
        files = (one(spelt) for one in finders)
        return next((file for file in files if os.path.exists(file.stored.location)), None) or finders[0](spelt)

    return find


def _columns(path: Path) -> list[str]:
    from tiny_eval.io.parquet import open_parquet

    with open_parquet(str(path)) as file:
        names: list[str] = file.schema_arrow.names
    return names


def _parquet(path: Path) -> Iterator[Record]:
    return Inputs([path]).records()


def _extracted(audio: Any) -> Any:
    """AIME's votes take its tracks in no order, which Parquet is too slow at, so the voted ones go to the cache."""
    if not isinstance(audio, AudioFile):
        return audio
    with open_source(audio.clip()) as file:
        data = file.read()
    path = cache_folder() / "audio" / hashlib.sha256(data).hexdigest()[:32]
    if not path.exists():
        with atomic(path) as new:
            new.write_bytes(data)
    return str(path)


def _is_survey(path: Path) -> bool:
    return "question-type" in _columns(path)


def _parquet_files_near(path: Path) -> list[Path]:
    """AIME's survey and its audio are two downloads, usually side by side."""
    folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
    names = ("AIME", "aime", "datasets--disco-eth--AIME")  # the last is in the hub's cache
    beside = [parent / name for parent in list(folder.parents)[:4] for name in names if (parent / name).is_dir()]
    return sorted({file for place in (folder, *beside[:1]) for file in _files(place) if file.suffix == ".parquet"})


def _aime(shards: list[Path]) -> Placed:
    """The survey names tracks by integers, and the audio by zero-padded strings. Raters heard only a span."""
    answers = [record for path in filter(_is_survey, shards) for record in _parquet(path)]
    if damaged := next((record for record in answers if record.error), None):
        raise TinyEvalError(f"{damaged.place}: {damaged.error}; download the survey again")
    wanted = {int(record.fields[f"track-{side}-id"]) for record in answers for side in (1, 2)}
    audio_shards = [path for path in shards if {"id", "audio"} <= set(_columns(path))]
    if not audio_shards:
        raise TinyEvalError(f"{shards[0]}: AIME's survey needs its audio; download disco-eth/AIME beside it")
    rows = (record.fields for path in audio_shards for record in _parquet(path) if not record.error)
    tracks = {int(row["id"]): _extracted(row["audio"]) for row in rows if int(row["id"]) in wanted}
    for record in answers:
        answer, error = record.fields, None
        task = "alignment" if "align" in answer["question-type"].lower() else "musicality"
        fields = {"benchmark_dataset": "AIME", "prompt": answer["description"]}
        fields[f"preference-{task}"] = {"1": "model_a", "2": "model_b"}.get(str(answer["answer"]), answer["answer"])
        for number, side in enumerate("ab", 1):
            if (track := int(answer[f"track-{number}-id"])) not in tracks:
                error = f"track {track} is in none of the downloaded shards"
            fields |= {f"audio_{side}": tracks.get(track), f"model_{side}": answer[f"model-{number}"]}
            fields |= {
                f"start_time_{side}": str(answer[f"track-{number}-begin"]),
                f"end_time_{side}": str(answer[f"track-{number}-end"]),
            }
        yield replace(record, fields=fields, error=error), shards[0].parent


def _music_eval(lists: list[Path], options: InputOptions) -> Placed:
    """The archive form: lists without a header under `sets/`, and prompts keyed by P number or by file name."""
    root = lists[0].parent.parent
    prompts: dict[str, str] = {}
    for path in (file for file in _files(root) if file.name.endswith("prompt_info.txt")):
        with open_text(path) as file:
            prompts |= {Path(cells[0]).stem: cells[1] for line in file if len(cells := line.strip().split("\t")) > 1}
    for path in lists:
        with open_text(path) as file:
            for number, cells in enumerate(filter(None, csv.reader(file)), 1):
                stem = Path(cells[0].strip()).stem
                fields = {"source": "MusicEval", "split": path.name.split("_")[0], "audio": f"wav/{stem}.wav"}
                fields["prompt"] = prompts.get(stem) or prompts.get(stem.rpartition("_")[2], "")
                fields |= dict(zip(("musicality", "text-music alignment"), cells[1:], strict=False))
                yield Record(number, f"{path}, line {number}", fields, find=finder(options.root or root)), path


def _pam(sheet: Path, options: InputOptions) -> Placed:
    for record in read_records(sheet, {*AUDIO_COLUMNS, field_key("OVL")}):
        row = Row(record.fields)
        if row.names("OVL"):
            fields = {
                "source": "PAM (music)",
                "split": "test",
                "audio": f"{row.get('Model')}/{row.get('File Name')}.wav",
            }
            fields |= {"prompt": row.get("Text", "Caption", "Prompt", "Description"), "system": row.get("Model")}
            record = replace(
                record, fields=fields | {"musicality": row.get("OVL"), "text-music alignment": row.get("REL")}
            )
        yield replace(record, find=finder(options.root or sheet.parent)), sheet
