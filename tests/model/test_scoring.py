"""The scoring rule: the charges for missing the prompt and for spoiling the song."""

import json
from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT, TAKES
from tiny_eval import Clip, Scorer
from tiny_eval.bench.signals import damage, song_flaws, synth
from tiny_eval.bench.signals.damage import RATE

BAND, PIANO = TAKES / "band.mp3", TAKES / "piano.mp3"


@pytest.fixture(scope="module")
def song():
    return synth.song_in_sections(0, 60, RATE)


@pytest.fixture(scope="module")
def loop(song):
    return song_flaws.looped(song, 25 * RATE, 10 * RATE, np.random.default_rng(0))


@pytest.mark.parametrize("size", ["small", "nano"])
@pytest.mark.parametrize("prompt", ["calm piano, no drums", "calm, slow piano and strings"])
def test_a_take_that_misses_the_prompt_loses_to_one_that_sounds_worse(size, prompt):
    pair = Scorer(size).compare(PIANO, BAND, prompt)
    assert pair.preference_score > 0.8


def test_between_takes_that_fit_the_sound_decides(scorer):
    assert scorer.compare(PIANO, TAKES / "piano-detuned.mp3", "calm piano").preference_score > 0.6


@pytest.mark.parametrize("prompt", [None, "", "qzxv wkjh"])
def test_with_no_readable_request_there_is_no_charge(scorer, prompt):
    result = scorer.score(BAND, prompt)
    assert result.score == result.musicality


@given(st.floats(-10, 10), st.floats(0.01, 5))
def test_the_charge_never_rises_with_alignment(scorer, alignment, gain):
    charge = scorer.manifest.calibration.miss
    assert 0 <= charge(alignment + gain) <= charge(alignment)


def test_a_song_beats_its_best_part_looped_unless_a_loop_was_asked_for(scorer, song, loop):
    whole, looped, asked = (
        scorer.score(s, p, sample_rate=RATE) for s, p in ((song, ""), (loop, ""), (loop, "a game loop"))
    )
    assert (whole.flaws, [flaw.kind for flaw in looped.flaws], asked.flaws) == ((), ["repetition"], ())
    assert whole.score > looped.score + 0.15


@pytest.fixture(scope="module")
def long_clips_flaws(song):
    from tiny_eval.model.bundle import Bundle
    from tiny_eval.model.song import find_flaws

    blasted, bundle = song[: 50 * RATE].copy(), Bundle.load("small")
    blasted[34 * RATE : 36 * RATE] = np.random.default_rng(0).uniform(-0.5, 0.5, 2 * RATE)
    clean, spoiled = (bundle.encode(Clip(samples, RATE)) for samples in (song[: 50 * RATE], blasted))
    long = replace(
        clean,
        spans=[(start, start + 10) for start in range(0, 1000, 10)],
        weights=np.tile(clean.weights, 20),
        **{name: 19 * getattr(clean, name) + getattr(spoiled, name) for name in ("frames", "summaries", "powers")},
    )
    return find_flaws(bundle.song_head, long, 0, asked_to_repeat=True)


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the model also calls this blast a collage")
def test_a_blast_in_a_long_clip_is_its_only_flaw(long_clips_flaws):
    assert [(f.kind, round(f.start_time), round(f.end_time)) for f in long_clips_flaws] == [("glitch", 980, 990)]


def test_a_long_clip_is_judged_in_parts_and_a_flaw_keeps_its_time(long_clips_flaws):
    found = long_clips_flaws
    assert (found[-1].kind, round(found[-1].start_time), round(found[-1].end_time)) == ("glitch", 980, 990)
    assert min(flaw.start_time for flaw in found) >= 800  # the last of five parts


def test_techno_may_repeat(scorer):
    assert scorer.score(synth.song(2, 60, RATE), sample_rate=RATE).flaws == ()


def test_a_collage_loses(scorer, song):
    others = [synth.song(0, 20, RATE)[0], synth.song(1, 20, RATE)[0], song[40 * RATE :]]
    pieces = [others[index % 3][index * RATE :][: 10 * RATE] for index in range(6)]
    collage = scorer.score(np.concatenate([damage.at_level(piece, 0.1) for piece in pieces]), sample_rate=RATE)
    assert "collage" in [flaw.kind for flaw in collage.flaws]
    assert scorer.score(song, sample_rate=RATE).score > collage.score + 0.15


def test_a_blast_of_noise_is_named_with_its_time_after_any_lead_in(scorer, song):
    blasted = np.pad(song, (2 * RATE, 0))
    blasted[36 * RATE : 38 * RATE] = np.random.default_rng(0).uniform(-0.5, 0.5, 2 * RATE)
    result = scorer.score(blasted, "piano", sample_rate=RATE)
    assert [(flaw.kind, round(flaw.start_time), round(flaw.end_time)) for flaw in result.flaws] == [("glitch", 32, 42)]
    assert scorer.score(song, "piano", sample_rate=RATE).score > result.score + 0.15
    assert sum(astuple(result.parts)) == pytest.approx(result.score)
    assert result.parts.flaws == -result.flaws[0].charge


def test_level_jumps_are_named_at_one_of_them(scorer, song):
    result = scorer.score(song * np.where(np.arange(len(song)) // (12 * RATE) % 2, 0.03, 1), sample_rate=RATE)
    (flaw,) = result.flaws
    assert flaw.kind == "level_jump"
    assert any(flaw.start_time < time < flaw.end_time for time in (12, 24, 36, 48))
    assert scorer.score(song, sample_rate=RATE).score > result.score + 0.15


def test_a_bundle_of_format_1_scores_as_it_did():
    folder = ROOT / "tests" / "model" / "released" / "nano"
    assert json.loads((folder / "model.json").read_bytes())["format_version"] == 1
    scorer, prompts = Scorer(folder), ("", "calm piano, no drums", "anything but metal, 128 bpm")
    found = [scorer.score(take, prompt).score for take in (BAND, PIANO) for prompt in prompts]
    assert found == pytest.approx([0.3542, 0.2081, 0.3864, 0.4019, 0.6883, 0.3573], abs=0.03)
    assert scorer.score(np.tile(synth.song(1, 8, RATE)[0], 6), sample_rate=RATE).score == pytest.approx(
        0.2356, abs=0.03
    )
    assert scorer.describe(BAND, prompt="drums").bpm == 125
