"""Exports that start from the shipped student or from nothing, and the parts that can be added."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from support import (
    ENVIRONMENT,
    TAKES,
    needs_export,
    needs_module,
    needs_program,
    parse,
    run,
    write_rows,
)
from tiny_eval import Scorer, TinyEvalError
from tiny_eval.bench.signals import damage, synth

pytestmark = needs_export
BAND = TAKES / "band.mp3"


@pytest.mark.lowest
def test_the_bare_command_works_offline_and_reproduces_the_shipped_student(tmp_path, scorer):
    said = run("export", "--quantize", "int8", cwd=tmp_path, env=ENVIRONMENT | {"HF_HUB_OFFLINE": "1"}).stderr
    assert "Audiobox" in said
    assert "--teacher cmi-rm --data" in said
    (bundle,) = tmp_path.iterdir()
    assert Scorer(bundle).score(BAND, "pop").score == pytest.approx(scorer.score(BAND, "pop").score, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": "open"}, "needs audio; add --data"),
        ({"teacher": "nobody"}, "is not cmi-rm, open"),
        ({"size": "full", "teacher": "open"}, "converts CMI-RM itself"),
        ({"out": TAKES}, "which is not part of a bundle"),
        ({"out": BAND}, "is a file"),
        ({"size": "base"}, "no base student is shipped"),
        ({"limit": 5}, "apply to the rows of --data"),
        ({"teacher": "small", "data": BAND}, "give at least 8 different recordings"),
    ],
)
def test_an_impossible_export_is_refused_and_leaves_nothing(tmp_path, monkeypatch, export, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TinyEvalError, match=message):
        export(**options)
    assert list(tmp_path.iterdir()) == []


@needs_module("tensorflow")
def test_the_corpus_recipe_and_the_open_teachers_train_a_student_from_scratch(tunes, tmp_path, export):
    rows = [{"audio": path, "prompt": f"{synth.PROMPTS[index % 2]} {index}"} for index, path in enumerate(tunes[:12])]
    recipe = [sys.executable, "-m", "tiny_eval.export.corpus", tmp_path / "corpus", "--only-generated"]
    subprocess.run([*recipe, "--generated", write_rows(tmp_path / "rows.jsonl", rows)], check=True, env=ENVIRONMENT)
    corpus = tmp_path / "corpus" / "corpus.jsonl"
    assert sum("flaw" in row for row in parse(corpus.read_text())) >= 24
    export(teacher="open", data=corpus, size="nano", from_scratch=True, epochs=40, out=(bundle := tmp_path / "bundle"))
    card, student = (bundle / "README.md").read_text(), Scorer(bundle)
    assert re.search(r"against Audiobox CE \+ PQ on \d+ held-out clips", card)
    assert len(json.loads((bundle / "model.json").read_text())["teachers"]) == 4
    clean = synth.song(0, 3, damage.RATE)[0]
    noisy = damage.damaged(clean, "noise", 1, np.random.default_rng(0))
    assert student.compare(clean, noisy, sample_rate=damage.RATE).preferred_candidate == "A"
    # Of two tunes that it has never heard, each prompt fits its own better.
    for seed, prompt in zip((20, 21), synth.PROMPTS, strict=False):
        assert student.score(tunes[seed], prompt).alignment > student.score(tunes[41 - seed], prompt).alignment

    # Refining measures the percentiles and the slope again, on the new data.
    export(teacher="open", data=corpus, size="nano", epochs=1, out=(refined := tmp_path / "refined"))
    shipped, measured = (Scorer(model).manifest.calibration for model in ("nano", refined))
    median = np.median([Scorer(refined).score(row["audio"], row["prompt"]).score for row in rows])
    assert measured.percentiles["10"] < median < measured.percentiles["90"]
    assert (measured.miss, measured.charges_flaws) == (shipped.miss, True)
    assert (measured.percentiles != shipped.percentiles, measured.slope != shipped.slope) == (True, True)


@needs_module("fluidsynth")
@needs_program("fluidsynth")
def test_rendered_scores_with_wrong_notes_or_loose_timing_score_lower(scorer):
    from pathlib import Path

    from tiny_eval.export.corpus import scores

    notes = [(n.start, n.seconds, n.pitch, 90, 0) for n in synth.compose(10, np.random.default_rng(3), band=False)]
    clean, player = (
        scores.Score(np.array(notes, scores.NOTE), (0,), 80),
        scores.Player(Path("/usr/share/sounds/sf2/default-GM.sf2")),
    )
    best = scorer.score(player.render(clean), sample_rate=damage.RATE).musicality
    for name, flaw in scores.TRAINED_FLAWS.items():
        spoiled = player.render(flaw(clean, 0.8, np.random.default_rng(0)))
        assert scorer.score(spoiled, sample_rate=damage.RATE).musicality < best, name


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Made in two steps and in place, so every test of it also shows that an added part stays."""
    from tiny_eval.export import command
    from tiny_eval.export.job import Job

    bundle = command.run(Job(lyrics="openai/whisper-tiny", out=tmp_path_factory.mktemp("extended") / "bundle"))
    return command.run(Job(teacher=str(bundle), waveform_input=True, out=bundle))


def test_exporting_again_keeps_the_added_parts_the_taste_and_the_record(extended, tmp_path, export, constant_taste):
    from tiny_eval.export.hub import WHISPER_REVISIONS
    from tiny_eval.model.bundle import Bundle
    from tiny_eval.model.fingerprint import seal

    bundle = shutil.copytree(extended, tmp_path / "bundle")
    plain = Bundle.load(bundle)
    seal(bundle, replace(plain.manifest, taste=constant_taste(plain)))
    before, files = Scorer(bundle).score(BAND), sorted(bundle.rglob("*"))
    export(teacher=str(bundle), out=bundle)
    assert before.parts.taste > 1
    assert Scorer(bundle).score(BAND).score == pytest.approx(before.score, abs=1e-3)
    assert sorted(bundle.rglob("*")) == files
    card = (bundle / "README.md").read_text()
    assert f"openai/whisper-tiny at {WHISPER_REVISIONS['openai/whisper-tiny']}" in card
    assert card.count("| Debian freedoom |") == 2  # the shipped student's: once for its encoders, once for its heads
    assert str(tmp_path) not in card


@needs_program("espeak-ng")
def test_the_asr_model_hears_which_lines_are_there(extended, tmp_path, scorer):
    lines = ["Paper boats are sailing down the river", "Morning light is falling on the harbour wall"]
    subprocess.run(["espeak-ng", "-s", "130", "-w", voice := tmp_path / "voice.wav", ". ".join(lines)], check=True)
    asr, lyrics = (
        Scorer(extended),
        f"[Verse]\n[00:01.00]{lines[0]}\n{lines[1]}\n[Chorus]\n{lines[0]}\nElephants juggle <b>frozen</b> bicycles",
    )
    heard = asr.score(voice, lyrics=lyrics)
    assert [line.match > 0.5 for line in heard.lines] == [True, True, False]
    assert heard.lyrics_match > 0.7
    other = asr.score(voice, lyrics="Seven purple tractors never learned to dance")
    assert other.lyrics_match < 0.3
    assert other.alignment < heard.alignment - 1
    assert asr.score(BAND, lyrics=lyrics).lyrics_match < 0.3
    assert asr.score(np.zeros(9000), lyrics="纸船 <|endoftext|>", sample_rate=9000).lyrics_match == 0
    assert asr.score(BAND, lyrics="[Instrumental]").lyrics_match is None
    rows = write_rows(tmp_path / "rows.jsonl", [{"audio_a": voice, "audio_b": BAND, "lyrics": lyrics}, {"audio": BAND}])
    pair, plain = parse(run("score", rows, "--model", extended).stdout)
    assert pair["lyrics_match_a"] == round(heard.lyrics_match, 6)
    assert "lyrics_match" not in plain
    (words := tmp_path / "words.txt").write_text(lyrics)
    run("rank", voice, "--lyrics", words, "--model", extended, "--report", page := tmp_path / "page.html")
    (group,) = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])["groups"]
    (take,) = group["takes"]
    assert [verdict for _, verdict in take["lines"]] == ["heard", "heard", "missing"]
    assert "<b>frozen" in take["lines"][2][0]
    assert "<b>frozen" not in page.read_text()  # it stays text
