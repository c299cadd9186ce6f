"""`export --heads`, on a few synthesised songs."""

import numpy as np
import pytest

from support import ROOT, needs_export, write_rows, write_wav
from tiny_eval import Clip, TinyEvalError
from tiny_eval.bench.signals import damage, synth

pytestmark = needs_export
NANO = ROOT / "models" / "nano"
PROMPTS = ("calm piano ballad", "pop with drums and bass", "strings and guitar", "piano and drums")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder, rate = tmp_path_factory.mktemp("songs"), damage.RATE
    return [
        {
            "audio": write_wav(folder / f"{seed}.wav", synth.song_in_sections(seed, 42, rate), rate),
            "prompt": prompt,
            "source": "a new synthesiser",
            "bpm": round(np.random.default_rng(seed).uniform(84, 104)),  # the song's first draw
        }
        for seed, prompt in enumerate(PROMPTS)
    ]


def test_new_heads_run_on_the_unchanged_student(rows, tmp_path, export):
    from tiny_eval.model.analysis import Analysis
    from tiny_eval.model.bundle import Bundle, Context
    from tiny_eval.model.song import find_flaws

    export(teacher="nano", heads=True, data=write_rows(tmp_path / "rows.jsonl", rows), out=(out := tmp_path / "bundle"))
    changed = {path.name for path in out.glob("*.onnx") if path.read_bytes() != (NANO / path.name).read_bytes()}
    assert changed == {"song.onnx", "tags.onnx", "tempo.onnx"}
    assert (out / "audio.onnx").read_bytes() == (NANO / "audio.onnx").read_bytes()

    bundle = Bundle.load(out)
    encodings = [bundle.encode(Clip(row["audio"])) for row in rows]
    first = encodings[0]
    windows = {"audio": np.concatenate(first.frames), "summaries": np.array(first.summaries)}
    tags = bundle.tagger.run(windows | {"audio_weights": first.weights})["tags"]
    assert tags.shape == (len(bundle.manifest.tagger_tags),)
    assert 0 <= tags.min() <= tags.max() <= 1
    assert Analysis(bundle, first, bundle.run_head(first)).tempo.bpm == pytest.approx(rows[0]["bpm"], rel=0.04)
    scores = [
        bundle.score_encoding(encoding, Context(prompt)) for encoding, prompt in zip(encodings, PROMPTS, strict=True)
    ]
    assert scores[0].flaws == find_flaws(bundle.song_head, first, 0, False)
    median = np.median([score.score for score in scores])
    assert bundle.manifest.calibration.percentiles["50"] == pytest.approx(median, abs=0.02)


@pytest.mark.parametrize(
    ("count", "changes", "options", "message"),
    [
        (4, {}, {"teacher": "open"}, "give --teacher BUNDLE and --data PATH"),
        (4, {}, {"int8": False}, "on a finished int8 student"),
        (2, {}, {}, "has 2 songs of 40 s or more; --heads needs 4"),
        (4, {"prompt": ""}, {}, "needs rows with different prompts"),
    ],
)
def test_what_cannot_fit_heads_is_refused_and_leaves_nothing(rows, tmp_path, export, count, changes, options, message):
    data = write_rows(tmp_path / "rows.jsonl", [row | changes for row in rows[:count]])
    with pytest.raises(TinyEvalError, match=message):
        export(**{"teacher": "nano"} | options, heads=True, data=data, out=tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == [data]
