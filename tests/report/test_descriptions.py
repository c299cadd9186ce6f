"""What the page says that the model hears, and the flaws that it marks in real audio."""

import numpy as np
import pytest
from report.pages import rank_page, request, shown_takes

from support import RATE, TAKES, write_wav
from tiny_eval.bench.signals import synth

BAND, PIANO = TAKES / "band.mp3", TAKES / "piano.mp3"


def test_tags_and_prompt_parts_never_contradict_each_other(bundle, tmp_path):
    prompt = "female vocals, instrumental, 170 bpm, drums, no drums, drum and bass"
    for take in shown_takes(
        rank_page(tmp_path / "page.html", bundle, [request(BAND, prompt), request(PIANO, prompt)])
    ).values():
        wishes = dict(take["wishes"])
        assert list(wishes) == prompt.split(", ")
        assert any(tag.startswith("instrumental") for tag in take["tags"])
        assert (wishes["instrumental"], wishes["female vocals"]) == ("heard", "missing")
        assert wishes["170 bpm"] != "heard"
        assert {wishes["drums"], wishes["no drums"]} in ({"heard", "missing"}, {"unsure"})
        assert all(int(tag.split()[-1][:-1]) >= 50 for tag in take["tags"] if tag.endswith("%"))


def test_no_part_of_a_long_prompt_vanishes(bundle, tmp_path):
    parts = [f"piano number {number}" for number in range(40)]
    (take,) = shown_takes(rank_page(tmp_path / "page.html", bundle, [request(PIANO, ", ".join(parts))])).values()
    assert [text for text, _ in take["wishes"]] == parts


@pytest.mark.parametrize(("seed", "seconds"), [(1, 10), (2, 12)])
def test_a_loop_is_marked_with_the_charge_that_its_score_shows(bundle, tmp_path, seed, seconds):
    loop = write_wav(tmp_path / "loop.wav", np.tile(synth.song(seed, seconds, RATE)[:, : 10 * RATE], 9))
    (take,) = shown_takes(rank_page(tmp_path / "page.html", bundle, [request(loop)])).values()
    charges = {mark["kind"]: mark["charge"] for mark in take["marks"] if "charge" in mark}
    assert "repetition" in charges
    assert abs(100 * sum(charges.values()) + take["parts"]["flaws"]) <= 2
