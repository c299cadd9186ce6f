"""Learning from a stand-in for CMI-RM, from another bundle, and from votes."""

import json
import re
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from support import ROOT, TAKES, needs_export, write_rows, write_wav
from tiny_eval import Clip, Scorer
from tiny_eval.bench.signals import damage, synth

pytestmark = needs_export


def newest_label(cache):
    """Writing a label a second time would raise this too."""
    return sqlite3.connect(cache / "labels.sqlite").execute("SELECT max(rowid) FROM labels").fetchone()[0]


def test_a_whole_distillation_follows_the_teacher_better_and_reuses_its_labels(mini, tmp_path, cache, export):
    from tiny_eval.export.data.dataset import read_training_data
    from tiny_eval.export.job import Job
    from tiny_eval.export.training.stages import train

    kinds = ["noise", "lost_bandwidth", "clipping"]
    for seed in range(48):
        samples = damage.damaged(
            synth.song(seed, 3, damage.RATE)[0], kinds[seed % 3], seed / 48, np.random.default_rng(seed)
        )
        write_wav(tmp_path / f"{seed}.wav", damage.at_level(samples, 0.1), damage.RATE)
    data = write_rows(
        tmp_path / "rows.jsonl",
        [{"audio": f"{seed}.wav", "prompt": synth.PROMPTS[seed % 2]} for seed in range(48)] + [{"audio": "gone.wav"}],
    )
    job = {"size": "nano", "teacher": str(mini), "data": data, "out": (bundle := tmp_path / "bundle")}
    said = export(**job, epochs=20)
    assert "Left out: " in said
    after_m, after_a, before_m, before_a = map(float, re.findall(r"(?:musicality|alignment) (-?\d\.\d+)", said))
    assert min(after_m, after_a) > 0.6
    assert min(after_m - before_m, after_a - before_a) > 0.2
    manifest, card = json.loads((bundle / "model.json").read_text()), (bundle / "README.md").read_text()
    assert "non-commercial" in manifest["licence"]
    assert manifest["teachers"][0].startswith("CMI-RM")
    assert Scorer(bundle).compare(TAKES / "band.mp3", np.zeros(9000), sample_rate=9000).preferred_candidate == "A"
    agreements = re.findall(r"under one prompt, on \d+ held-out pairs .*: (\S+) \(before training: (\S+)\)", card)
    assert [float(after) > max(0.65, float(before)) for after, before in agreements] == [True, True]
    assert float(re.search(r"With an empty prompt, .* SRCC is (\S+)", card)[1]) > 0.6

    labelled = newest_label(cache)
    train(Job(**job, epochs=1), read_training_data(data, None).on_disk(None))
    assert newest_label(cache) == labelled


def test_a_long_clip_is_labelled_whole_and_in_pieces_from_one_encoding(mini, monkeypatch):
    from tiny_eval.export.data.dataset import Recording
    from tiny_eval.export.teachers.cmi_rm import checkpoint
    from tiny_eval.export.training.distill_labels import Condition, TeacherLabeller, segments
    from tiny_eval.model.bundle import Context

    spans = [(s.clip.start_time, s.clip.end_time) for s in segments(Recording(Clip(mini / "long.wav"), ""))]
    assert spans == [(0, 120), (0, 30), (30, 60), (60, 90), (90, 120)]
    teacher, found = checkpoint.load(mini).as_bundle(), list(segments(Recording(Clip(mini / "two_chunks.wav"), "")))
    expected = [teacher.score(segment.clip, Context("piano")) for segment in found]
    encoded, encode = [], teacher.encode
    monkeypatch.setattr(teacher, "encode", lambda clip: encoded.append(clip) or encode(clip))
    label = TeacherLabeller(teacher)
    scores = [label(segment, Condition("piano"))["scores"] for segment in found]
    np.testing.assert_allclose(scores, [(score.musicality, score.alignment) for score in expected], atol=1e-5)
    assert (len(scores), encoded) == (3, [found[0].clip])


def test_a_run_stopped_in_each_stage_labels_nothing_twice_and_gives_its_seeds_bundle(
    mini, tunes, tmp_path, monkeypatch, export
):
    from tiny_eval.export import assemble, cache, trainer
    from tiny_eval.export.training import distill_clips, finetune

    rows = [{"audio_a": a, "audio_b": b, "preference": "A"} for a, b in zip(tunes[:8:2], tunes[1:8:2], strict=True)]
    job = {"size": "nano", "teacher": str(mini), "data": write_rows(tmp_path / "votes.jsonl", rows), "epochs": 4}
    monkeypatch.setenv("TINY_EVAL_CACHE", str(tmp_path / "unbroken cache"))
    export(**job, seed=7, out=tmp_path / "unbroken")
    monkeypatch.setenv("TINY_EVAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_CHECKPOINTS", -1)

    def stopped(owner, name, calls):
        original, left = getattr(owner, name), iter(range(calls))

        def stopping(*arguments):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return original(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, stopping)
            with pytest.raises(KeyboardInterrupt):
                export(**job, seed=7, out=tmp_path / "resumed")

    stopped(cache.LabelCache, "put", 15)
    stopped(finetune.FineTuner, "__call__", 3)  # two steps into learning from the teacher
    stopped(distill_clips.ClipFitter, "predict", 3)  # into learning whole clips
    stopped(finetune.FineTuner, "__call__", 4)  # and into learning from people
    stopped(assemble, "write_graphs", 0)
    said = export(**job, seed=7, out=tmp_path / "resumed")
    assert said.count("resuming at step 4 of 4") == 2
    assert "Learning whole clips: resuming at step 20 of 20" in said
    assert newest_label(tmp_path / "cache") == newest_label(tmp_path / "unbroken cache")
    assert list((tmp_path / "cache" / "runs").iterdir()) == []

    def contents(name):
        return {p.relative_to(tmp_path / name): p.read_bytes() for p in (tmp_path / name).rglob("*") if p.is_file()}

    assert contents("resumed") == contents("unbroken")


def test_votes_overrule_a_bundle_teacher_and_calibrate_the_probability(tunes, tmp_path, export):
    """These listeners always prefer the band to the piano; the teacher does not."""
    rows = [{"audio_a": a, "audio_b": b, "choice": "A"} for a, b in zip(tunes[0::2], tunes[1::2], strict=True)]
    rows += [{"audio": path, "musicality": 5 - 4 * (index % 2)} for index, path in enumerate(tunes[:8])]
    bundle, data = tmp_path / "bundle", write_rows(tmp_path / "votes.jsonl", rows)
    export(size="nano", int8=False, teacher="small", data=data, columns={"preference": "choice"}, epochs=10, out=bundle)
    tuned = Scorer(bundle)
    assert "held-out human comparisons" in tuned.manifest.calibration.method
    for seed in (100, 102, 104):
        band, piano = (synth.song(number, 3, damage.RATE)[0] for number in (seed, seed + 1))
        assert tuned.compare(band, piano, sample_rate=damage.RATE).preference_score > 0.6


def test_the_percentiles_and_the_slope_are_those_of_the_runtimes_scores(tunes, tmp_path, export):
    """Every prompt asks for what is not there, so the charge for a miss is a large part of each score."""
    from tiny_eval.export.data.dataset import read_training_data
    from tiny_eval.export.training.calibration import fitted_calibration

    prompt, pairs = "death metal with screaming vocals", zip(tunes[0:24:2], tunes[1:24:2], strict=True)
    rows = [
        {"audio_a": a, "audio_b": b, "prompt": prompt, "preference": "AAB"[i % 3]} for i, (a, b) in enumerate(pairs)
    ]
    path = write_rows(tmp_path / "votes.jsonl", rows)
    export(size="nano", teacher="nano", data=path, epochs=1, out=tmp_path / "bundle")
    tuned, data = Scorer(tmp_path / "bundle"), read_training_data(path, None)
    rule, (training, held_out) = tuned.manifest.calibration, data.split(data.rows, lambda row: row.group)
    scores = [tuned.score(clip, prompt) for row in training for clip in row.request.clips]
    assert np.median([s.musicality + rule.alignment_weight * s.alignment - s.score for s in scores]) > 0.5
    for rank, value in rule.percentiles.items():
        assert value == pytest.approx(np.percentile([score.score for score in scores], int(rank)), abs=0.01)
    gaps = [np.subtract(*(tuned.score(clip, prompt).score for clip in row.request.clips)) for row in held_out]
    won = [row.example.votes["preference"] == "A" for row in held_out]
    assert rule.slope == pytest.approx(fitted_calibration(rule, np.array(gaps), np.array(won)).slope, abs=0.01)


def test_a_student_does_not_learn_from_itself_and_another_seed_gives_other_weights(
    tunes, tmp_path, monkeypatch, export
):
    monkeypatch.setenv("TINY_EVAL_CACHE", str(tmp_path / "cache"))
    rows = [{"audio": path, "musicality": index % 5} for index, path in enumerate(tunes)]
    job = {"size": "nano", "teacher": "nano", "data": write_rows(tmp_path / "rows.jsonl", rows), "limit": 8}
    said = [export(**job, seed=seed, out=tmp_path / str(seed)) for seed in (1, 2)]
    assert "so that stage is skipped" in said[0]
    assert "8 clips" in said[0]
    assert not (tmp_path / "cache" / "labels.sqlite").exists()
    assert len({Scorer(tmp_path / seed).manifest.fingerprint for seed in "12"}) == 2


def test_a_tuned_teacher_is_distilled_with_its_taste(tunes, constant_taste):
    from tiny_eval.export.data.dataset import Recording
    from tiny_eval.export.training.distill_labels import Condition, TeacherLabeller, segments
    from tiny_eval.model.bundle import Bundle, Context

    plain, (segment,) = Bundle.load(ROOT / "models" / "nano"), segments(Recording(Clip(tunes[0]), ""))
    tuned = replace(plain, manifest=replace(plain.manifest, taste=constant_taste(plain), fingerprint="tuned"))
    musicality, _ = TeacherLabeller(tuned)(segment, Condition())["scores"]
    assert musicality == pytest.approx(plain.score(segment.clip, Context()).musicality + 2, abs=1e-4)
