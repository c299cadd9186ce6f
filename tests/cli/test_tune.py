"""`tiny-eval tune`, on synthesised songs: those with even numbers have a band, and the others are ballads."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import ENVIRONMENT, ROOT, parse, write_rows, write_wav
from tiny_eval.bench.metrics.probes import non_music
from tiny_eval.bench.signals import synth
from tiny_eval.clip import Clip
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.model.manifest import Manifest

RATE, SONGS, UNSEEN = 24_000, 24, 6


@pytest.fixture(scope="module")
def songs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("songs")
    return [write_wav(folder / f"{seed}.wav", synth.song(seed, 4, RATE), RATE) for seed in range(SONGS + UNSEEN)]


@pytest.fixture(scope="module")
def liked(songs, scorer):
    """The kind, 0 or 1, that the shipped model likes less."""
    scores = np.array([scorer.score(song).score for song in songs])
    return int(scores[1::2].mean() < scores[::2].mean())


@pytest.fixture
def votes(tmp_path, monkeypatch, songs, liked):
    monkeypatch.chdir(tmp_path)
    pairs = [(n, (n + step) % SONGS) for n in range(SONGS) for step in (1, 5)]
    rows = [{"audio_a": songs[a], "audio_b": songs[b], "preference": "A" if a % 2 == liked else "B"} for a, b in pairs]
    return write_rows(tmp_path / "votes.jsonl", rows)


def scores(call, songs, model, field="score"):
    return np.array([row[field] for row in parse(call("score", *songs, "--model", Path(model).resolve()).stdout)])


def prefers(kind, unseen_scores):
    return unseen_scores[kind::2].min() > unseen_scores[1 - kind :: 2].max()


def indifferent(songs):
    return write_rows(Path("ties.jsonl"), [{"audio_a": songs[0], "audio_b": songs[1], "preference": "tie"}])


def copy_as_format_1(bundle, copy):
    fields = json.loads((shutil.copytree(bundle, copy) / "model.json").read_bytes())
    names = "name size precision front_end parameters teachers licence text tags fingerprint".split()
    rule = "musicality_weight alignment_weight slope method floor dead_air percentiles".split()
    old = {
        "format_version": 1,
        "lyrics_listener": None,
        "calibration": {name: fields["calibration"][name] for name in rule},
    }
    (copy / "model.json").write_text(json.dumps(old | {name: fields[name] for name in names}), encoding="utf-8")


@pytest.mark.lowest
def test_votes_teach_a_taste_that_holds_on_other_songs(call, votes, songs, liked):
    done = call("tune", votes, "--out", "mine")
    assert "48 votes on 24 files" in done.stdout
    assert "held out by file" in done.stdout
    assert prefers(liked, scores(call, songs[SONGS:], "mine"))
    card = Path("mine/README.md").read_text(encoding="utf-8")
    assert done.stdout.splitlines()[1] in card
    assert str(votes.parent) not in card + Path("mine/model.json").read_text(encoding="utf-8")
    assert "tiny-eval tune" in Manifest.load(Path("mine")).calibration.method


def test_ratings_with_columns_of_their_own_and_a_root(call, votes, songs, liked):
    lines = [f"{song.name},{4 if n % 2 == liked else 2},{n // 4}" for n, song in enumerate(songs[:SONGS])]
    Path("stars.csv").write_text("\n".join(["audio,stars,group", *lines]), encoding="utf-8")
    arguments = "tune", "stars.csv", "--out", "mine"
    assert "--root" in call(*arguments, "--column", "musicality=stars", status=2).stderr
    assert "--column" in call(*arguments, "--root", songs[0].parent, status=2).stderr
    assert not Path("mine").exists()
    assert "by prompt" in call(*arguments, "--root", songs[0].parent, "--column", "musicality=stars").stdout
    assert prefers(liked, scores(call, songs[SONGS:], "mine"))


def test_without_a_gain_the_bundle_scores_exactly_as_its_base(call, votes, songs):
    rng = np.random.default_rng(0)
    write_rows(
        votes, [row | {"preference": rng.choice(["A", "B"])} for row in parse(votes.read_text(encoding="utf-8"))]
    )
    copy_as_format_1(ROOT / "models" / "nano", Path("old"))
    for number, (source, base) in enumerate([(votes, ROOT / "models" / "small"), (indifferent(songs), "old")]):
        assert "No gain" in call("tune", source, "--out", f"same{number}", "--model", Path(base).resolve()).stdout
        assert (scores(call, songs[:3], f"same{number}") == scores(call, songs[:3], base)).all()
        assert Manifest.load(Path(f"same{number}")).calibration == Manifest.load(Path(base)).calibration


def test_tuning_in_place_keeps_the_taste_and_every_part(call, votes, songs):
    shutil.copytree(ROOT / "models" / "nano", base := Path("base").resolve())
    (base / "lyrics").mkdir()
    for name in ("lyrics/encoder.onnx", "waveform.onnx", "later.bin"):
        (base / name).write_bytes(name.encode())
    call("tune", votes, "--out", "mine", "--model", base)
    taste = Manifest.load(mine := Path("mine").resolve()).taste
    call("tune", indifferent(songs), "--out", "mine", "--model", mine)
    assert taste is not None
    assert Manifest.load(mine).taste == taste
    assert len(Manifest.load(mine).provenance["steps"]) == len(Manifest.load(base).provenance.get("steps", [])) + 2
    for path in base.rglob("*.*"):
        if path.name not in ("model.json", "README.md"):
            assert (mine / path.relative_to(base)).read_bytes() == path.read_bytes()
    call("tune", "ties.jsonl", "--out", "mine", "--model", base)
    assert Manifest.load(mine).taste is None


def test_what_a_killed_run_was_building_is_removed_and_a_live_runs_is_not(call, votes, songs):
    """`export` builds its bundles in the same way."""
    program = (
        "import pathlib, sys; from tiny_eval.io.staging import staging_folder\n"
        "with staging_folder(pathlib.Path('other')): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=ENVIRONMENT, **pipes) as builder:
        builder.stdout.readline()
        call("tune", indifferent(songs), "--out", "mine")
        assert len(list(Path().glob(".tiny-eval-*/new"))) == 1
        builder.kill()
    call("tune", "ties.jsonl", "--out", "mine")
    assert list(Path().glob(".tiny-eval-*")) == []


def test_a_voter_who_likes_noise_cannot_make_it_win(call, votes, songs):
    rng, rows = np.random.default_rng(0), parse(votes.read_text(encoding="utf-8"))
    for number in range(SONGS):
        noise = write_wav(Path(f"noise{number}.wav"), rng.normal(0, 0.1, 4 * RATE), RATE)
        rows.append({"audio_a": noise, "audio_b": songs[number], "preference": "A"})
    call("tune", write_rows(votes, rows), "--out", "mine")
    bundle = Bundle.load(Path("mine").resolve())
    worst_song = scores(call, songs[SONGS:], "mine").min()
    sounds = {name: bundle.score(Clip(samples, RATE), Context()).score for name, samples in non_music().items()}
    assert bundle.manifest.taste is not None
    assert sounds["zeros"] < sounds["white noise"] <= max(sounds.values()) < worst_song


def test_the_taste_is_in_the_parts_and_in_musicality(call, votes, songs, scorer):
    call("tune", votes, "--out", "mine")
    base, tuned = scorer.score(songs[-1]), Bundle.load(Path("mine").resolve()).score(Clip(songs[-1]), Context())
    assert abs(tuned.parts.taste) > 0.1
    assert (tuned.score - base.score, tuned.musicality - base.musicality) == pytest.approx([tuned.parts.taste] * 2)


def test_bad_rows_are_counted_and_cost_only_themselves(call, votes, songs, monkeypatch):
    encoded, encode = [], Bundle.encode
    monkeypatch.setattr(
        Bundle, "encode", lambda self, clip, *more, **named: encoded.append(clip) or encode(self, clip, *more, **named)
    )
    vote = {"audio_a": songs[0], "audio_b": songs[1], "preference": "A"}
    write_wav(Path("silent.wav"), np.zeros(RATE), RATE)
    changes = [
        {"audio_b": "missing.wav"},
        {"audio_b": "silent.wav"},
        {"preference": "?"},
        {"split": "test"},
        {"prompt": "pop"},
    ]
    done = call(
        "tune", votes, write_rows(Path("more.jsonl"), [vote | change for change in changes]), "--out", "mine", status=1
    )
    assert "49 votes on 24 files" in done.stdout
    for reason in ("missing.wav", "silent clip", "not understood", "test split"):
        assert reason in done.stderr
    assert len(encoded) == len(set(encoded)) == SONGS + 2
    assert Manifest.load(Path("mine")).taste is not None


def test_one_file_of_votes_under_two_spellings_counts_once_and_a_shipped_name_is_told_apart(call, votes, songs):
    done = call("tune", ties := indifferent(songs), ties.resolve(), "--out", "nano", "--model", "nano")
    assert "Read 1 vote on 2 files." in done.stdout
    assert "Use it with --model ./nano" in done.stdout


def test_a_folder_with_anything_to_lose_is_left_alone(call, votes, songs):
    call("tune", indifferent(songs), "--out", "noted", "--model", "nano")
    Path("noted/notes.txt").write_text("mine", encoding="utf-8")
    shutil.copytree(ROOT / "models" / "nano", "exported")
    Path("foreign").mkdir()
    Path("foreign/model.json").write_text(json.dumps({"layers": 3}), encoding="utf-8")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    for out in (".", votes, "noted", "exported", "foreign", ROOT / "models" / "small"):
        assert "name a new folder" in call("tune", votes, "--out", out, status=2).stderr
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_both_commands_need_only_the_plain_install(votes, songs):
    program = "import sys; sys.modules.update(dict.fromkeys(['torch', 'scipy', 'sklearn', 'pyarrow', 'matplotlib', 'onnx']))\nfrom tiny_eval.cli import run; run()"
    for arguments in (
        ["tune", votes, "--out", "mine", "--model", "nano"],
        ["compare", *songs[:2], "--report", "page.html"],
    ):
        done = subprocess.run([sys.executable, "-c", program, *arguments], env=ENVIRONMENT, capture_output=True)
        assert done.returncode == 0, done.stderr
