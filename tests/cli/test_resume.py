"""`--resume` ends with the rows of a clean run, and scores only what it must."""

import csv
import io
import os
import shutil
from pathlib import Path

import pytest

from support import ROOT, TAKES, parse, write_rows
from tiny_eval.model import describe as descriptions
from tiny_eval.model.bundle import Bundle

PAIRS = ROOT / "examples" / "pairs.jsonl"
BAND = TAKES / "band.mp3"


FORMAT_1 = Path(__file__).with_name("format1")  # rows, and what the first release made of them


@pytest.fixture
def scored(monkeypatch):
    """The prompt of each clip that has been scored or described, and not taken from an earlier run."""
    prompts, plain = [], Bundle.score_encoding

    def score_encoding(bundle, encoding, context, sung=None):
        prompts.append(context.prompt)
        return plain(bundle, encoding, context, sung)

    def describe(bundle, encoding, labels, prompt, plain=descriptions.describe):
        prompts.append(prompt)
        return plain(bundle, encoding, labels, prompt)

    monkeypatch.setattr(Bundle, "score_encoding", score_encoding)
    monkeypatch.setattr(descriptions, "describe", describe)
    return prompts


def numbered(*numbers):
    return write_rows(Path("takes/rows.jsonl"), [{"audio": f"{n}.wav", "prompt": f"take {n}"} for n in numbers])


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "tsv"])
def test_resume_completes_a_file_torn_anywhere(call, tmp_path, suffix):
    rows = write_rows(tmp_path / "rows.jsonl", [{"id": name, "audio": BAND} for name in ("=a", 7, "é\n", "=a")])
    call("score", rows, "-o", out := tmp_path / f"out.{suffix}")
    whole = out.read_bytes()
    for kept in (5, len(whole) * 2 // 3, len(whole)):
        out.write_bytes(whole[:kept])
        call("score", rows, "-o", out, "--resume")
        assert out.read_bytes() == whole


def test_resume_restores_the_order_and_refuses_what_it_did_not_write(call, tmp_path, scored):
    call("score", PAIRS, "-o", out := tmp_path / "out.jsonl")
    first, second, third = out.read_text().splitlines(keepends=True)
    out.write_text(third + first)
    scored.clear()
    call("score", PAIRS, "-o", out, "--resume")
    assert (out.read_text(), len(scored)) == (first + second + third, 2)
    assert "was scored by small" in call("score", PAIRS, "-o", out, "--resume", "--model", "nano", status=2).stderr
    for notes in ("my notes\n", "my notes", first + "my notes\n"):
        out.write_text(notes)
        assert "cannot be resumed" in call("score", PAIRS, "-o", out, "--resume", status=2).stderr
        assert out.read_text() == notes


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("change", [{"audio_b": "2.wav"}, {"prompt": "jazz"}, {"start_time": 0.2}])
def test_a_result_follows_its_row_wherever_that_moves(call, takes, scored, suffix, change):
    pair, out = {"audio_a": "0.wav", "audio_b": "1.wav", "prompt": "café pop"}, Path(f"out.{suffix}")
    call("score", write_rows(takes / "rows.jsonl", [pair]), "-o", out)
    rows = write_rows(takes / "rows.jsonl", [pair | change, pair | {"note": "kept", "prompt": " cafe\u0301\xa0pop"}])
    scored.clear()
    call("score", rows, "-o", out, "--resume")
    assert len(scored) == 2  # the sides of the new pair
    assert out.read_text() == call("score", rows, "--format", suffix).stdout


def test_resume_never_takes_up_a_stale_file_and_adds_the_columns_it_needs(call, takes):
    (stale := Path("out.csv.partial")).write_text("sample_id,old")
    call("score", numbered(0), "-o", out := Path("out.csv"))
    assert not stale.exists()
    earlier = out.read_text()
    assert "out.csv.previous" in call("score", PAIRS, "-o", out, "--resume").stderr
    assert out.read_text() == call("score", PAIRS, "--format", "csv").stdout
    assert Path("out.csv.previous").read_text() == earlier


def test_failed_rows_and_changed_files_are_scored_again(call, takes, scored, sounds):
    rows = numbered(0, 1, 9)
    call("score", rows, "-o", "out", status=1)
    (takes / "9.wav").write_bytes(sounds[4])
    before = (takes / "1.wav").stat()
    (takes / "1.wav").write_bytes(sounds[5])  # of the same size, and then of the same age
    os.utime(takes / "1.wav", ns=(before.st_atime_ns, before.st_mtime_ns + (os.name == "nt") * 1000))
    scored.clear()
    call("score", rows, "-o", "out", "--resume")
    assert scored == ["take 1", "take 9"]
    assert Path("out").read_text() == call("score", rows).stdout
    assert sorted(os.listdir()) == ["out", "takes"]


@pytest.mark.parametrize("option", [["--root", "other"], ["--lyrics", "words.txt"], ["--ref-audio", "takes/3.wav"]])
def test_another_root_or_option_mixes_nothing(call, takes, sounds, option):
    Path("words.txt").write_text("Paper boats")
    shutil.copytree(takes, "other")
    Path("other/0.wav").write_bytes(sounds[5])
    call("score", numbered(0), "-o", "out")
    call("score", rows := numbered(0, 1), "-o", "out", "--resume", *option)
    assert Path("out").read_text() == call("score", rows, *option).stdout


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_describe_resumes_unless_its_labels_changed(call, takes, scored, format):
    command = ["describe", numbered(0, 1), "--format", format, "--labels"]
    call(*command, "rock,jazz", "-o", out := Path("out"))
    whole = out.read_text()
    out.write_text(whole[:-20])
    scored.clear()
    call(*command, "rock,jazz", "-o", out, "--resume")
    assert (out.read_text(), scored) == (whole, ["take 1"])
    call(*command, "pop,jazz", "-o", out, "--resume")
    assert out.read_text() == call(*command, "pop,jazz").stdout


def test_rank_resumes_from_the_rows_it_had_scored(call, takes, scored):
    call("score", numbered(0, 1), "-o", "best.csv.partial")
    scored.clear()
    call("rank", rows := numbered(0, 1, 2), "--top-k", 2, "-o", "best.csv", "--resume")
    assert scored == ["take 2"]
    assert Path("best.csv").read_text() == call("rank", rows, "--top-k", 2, "--format", "csv").stdout
    assert sorted(os.listdir()) == ["best.csv", "takes"]


def test_a_job_that_is_often_stopped_keeps_few_partial_files(call, takes, monkeypatch):
    def stop_at_the_third(bundle, encoding, context, sung=None, plain=Bundle.score_encoding):
        if context.prompt == "take 2":
            raise KeyboardInterrupt
        return plain(bundle, encoding, context, sung)

    monkeypatch.setattr(Bundle, "score_encoding", stop_at_the_third)
    for _ in range(4):
        call("score", numbered(0, 1, 2), "-o", "out", "--resume", status=130)
    assert sorted(os.listdir()) == ["out", "out.partial", "takes"]


def format_1_file(suffix, model, lines):
    """The weights have changed since, and only one model's rows may share a file."""
    text = (FORMAT_1 / f"scores.{suffix}").read_text(encoding="utf-8").replace("small-int8-83ff8e34", model)
    whole = text.splitlines(keepends=True)[: lines + (suffix != "jsonl") + 1]
    (out := Path(f"out.{suffix}")).write_text("".join(whole)[:-9], encoding="utf-8", newline="")
    return out


def read(path):
    text = path.read_text(encoding="utf-8")
    return (
        parse(text)
        if path.suffix == ".jsonl"
        else list(csv.DictReader(io.StringIO(text), delimiter=",\t"[path.suffix == ".tsv"]))
    )


@pytest.mark.lowest
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "tsv"])
def test_a_result_file_of_format_1_resumes(call, takes, scored, suffix):
    model = Bundle.load("small", "cpu").manifest.label
    out, old = format_1_file(suffix, model, 4), read(FORMAT_1 / f"scores.{suffix}")
    call("score", FORMAT_1 / "rows.jsonl", "--root", TAKES, "-o", out, "--resume", status=1)
    new = read(out)
    assert (len(scored), [row["sample_id"] for row in new]) == (1, [row["sample_id"] for row in old])
    assert all((old[index] | {"model": model}).items() <= new[index].items() for index in (0, 1, 3))


def test_rows_of_format_1_are_scored_again_after_newer_audio_or_weights(call, takes, scored):
    command = ["score", FORMAT_1 / "rows.jsonl", "--root", TAKES, "-o", "out.jsonl", "--resume"]
    os.utime(format_1_file("jsonl", Bundle.load("small", "cpu").manifest.label, 1), (1e8, 1e8))
    call(*command, status=1)
    assert scored[0] == "café pop"
    Path("out.jsonl.previous").unlink()
    clean, earlier = Path("out.jsonl").read_bytes(), format_1_file("jsonl", "small-int8-00000000", 4).read_bytes()
    assert "its rows are scored again" in call(*command, status=1).stderr
    assert (Path("out.jsonl").read_bytes(), Path("out.jsonl.previous").read_bytes()) == (clean, earlier)
