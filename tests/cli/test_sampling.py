"""`--sample-seconds` in each command."""

import csv
import shutil

import pytest

from support import ROOT, TAKES, parse

BAND = TAKES / "band.mp3"


@pytest.mark.parametrize("command", ["score", "rank", "describe"])
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_rows_say_how_much_was_heard(call, tmp_path, command, suffix):
    call(command, BAND, "--sample-seconds", 4, "-o", path := tmp_path / f"out.{suffix}")
    text = path.read_text(encoding="utf-8")
    (row,) = parse(text) if suffix == "jsonl" else csv.DictReader(text.splitlines())
    assert (float(row["heard_seconds"]), float(row["sample_seconds"])) == (4, 4)


def test_pairs_and_comparisons_score_as_the_api_does(call, tmp_path, scorer):
    pair = parse(call("score", ROOT / "examples" / "pairs.jsonl", "--sample-seconds", 4).stdout)[0]
    assert (pair["heard_seconds_a"], pair["heard_seconds_b"]) == (4, 4)
    for system in "ab":
        (tmp_path / system).mkdir()
        shutil.copy(BAND, tmp_path / system)
    report = tmp_path / "page.html"
    rows = parse(call("compare", tmp_path / "a", tmp_path / "b", "--sample-seconds", 4, "--report", report).stdout)
    assert rows[0]["score"] == pytest.approx(scorer.score(BAND, sample_seconds=4).score, abs=1e-3)
    assert report.exists()


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_resume_refuses_another_value(call, tmp_path, suffix):
    sampled, whole = (("score", BAND, "--resume", "-o", tmp_path / f"{name}.{suffix}") for name in ("sampled", "whole"))
    call(*sampled, "--sample-seconds", 4)
    call(*whole)
    before = sampled[-1].read_bytes()
    for arguments in (sampled, (*sampled, "--sample-seconds", 5), (*whole, "--sample-seconds", 4)):
        assert "--sample-seconds 4" in call(*arguments, status=2).stderr
    call(*sampled, "--sample-seconds", "4.0")
    assert sampled[-1].read_bytes() == before
    assert parse(call("rank", "--from-scores", sampled[-1]).stdout)[0]["heard_seconds"] == 4


@pytest.mark.parametrize("seconds", ["0", "-3", "nan", "inf"])
def test_a_bad_value_is_refused(call, seconds):
    assert "--sample-seconds" in call("score", BAND, "--sample-seconds", seconds, status=2).stderr
