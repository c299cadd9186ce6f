"""What the shipped weights must do, on audio that they never trained on."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soxr

from support import ENVIRONMENT, RATE, ROOT, TAKES, needs_export, needs_program, parse
from tiny_eval import Scorer, TinyEvalError
from tiny_eval.bench.metrics.probes import non_music
from tiny_eval.bench.signals import damage, synth
from tiny_eval.bench.speed.bundle_cost import with_float_audio
from tiny_eval.clip import Clip
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.model.manifest import shipped_models
from tiny_eval.model.text_encoder import sung_lines

BAND, PIANO = TAKES / "band.mp3", TAKES / "piano.mp3"
SIZES = list(shipped_models())


@pytest.fixture(scope="module")
def tunes():
    return [synth.song(seed, 10, damage.RATE)[0] for seed in range(10, 14)]


@pytest.mark.parametrize("size", SIZES)
def test_golden_scores(size):
    golden = json.loads((ROOT / "tests" / "model" / "golden.json").read_text())[size]
    scorer = Scorer(size)
    assert len(golden) == 4
    for name, (musicality, alignment) in golden.items():
        result = scorer.score(TAKES / name, synth.PROMPTS[1])
        assert (result.musicality, result.alignment) == pytest.approx((musicality, alignment), abs=0.05)


def test_sizes_keep_their_budgets():
    budgets = {"nano": 0.6e6, "small": 4e6, "base": 12e6}
    assert all(Scorer(size).manifest.parameters <= budgets[size] for size in SIZES)
    assert sum(path.stat().st_size for path in shipped_models()["small"].glob("*.onnx")) <= 6e6
    assert sum(path.stat().st_size for path in (ROOT / "models").rglob("*")) < 60e6


@pytest.mark.parametrize("kind", damage.DAMAGE)
def test_damage_lowers_musicality(scorer, tunes, kind):
    for seed, clean in enumerate(tunes):
        harmed = damage.damaged(clean, kind, 0.7, np.random.default_rng(seed))
        pair = scorer.compare(clean, harmed, sample_rate=damage.RATE)
        assert pair.a.musicality > pair.b.musicality


@pytest.mark.parametrize("size", SIZES)
def test_what_is_not_music_loses_to_music_even_when_asked_for(size):
    scorer = Scorer(size)
    low = scorer.manifest.calibration.percentiles["3"]
    for name, samples in non_music().items():
        assert scorer.score(samples, "ambient drone noise", sample_rate=damage.RATE).score < low, name


@pytest.mark.parametrize("gain", [0.03, 0.5, 4])
def test_level_does_not_matter(scorer, tune, gain):
    quiet, loud = (scorer.score(samples, sample_rate=RATE).score for samples in (tune, tune * gain))
    assert quiet == pytest.approx(loud, abs=0.05)


@pytest.mark.parametrize(
    ("gentle", "driving"),
    [
        ("calm classical piano", "electronic dance music, drums"),
        (
            "A slow, tender piece for solo piano, fit for a rainy evening.",
            "An energetic techno track with a pounding kick.",
        ),
        ("no drums", "drums"),
        ("música clásica tranquila", "música electrónica con batería"),
        ("musique classique calme", "musique électronique, batterie"),
        ("ruhiges Klavier ohne Schlagzeug", "schnelle elektronische Musik"),
        ("спокойная классическая музыка", "электронная танцевальная музыка"),
        ("安静的古典钢琴曲", "动感的电子舞曲"),
        ("静かなピアノ曲", "エレクトロなダンス"),
        ("잔잔한 피아노 음악", "신나는 댄스 음악"),
    ],
)
def test_prompts_pick_the_fitting_clip(scorer, gentle, driving):
    for prompt, fitting, other in ((gentle, PIANO, BAND), (driving, BAND, PIANO)):
        pair = scorer.compare(fitting, other, prompt)
        assert pair.a.warnings == ()
        assert pair.a.alignment > pair.b.alignment, prompt


@pytest.mark.parametrize("prompt", ["เพลงเปียโนเบาๆ", "qzxv wkjh", "🎹🎹"])
def test_an_unreadable_prompt_is_flagged_and_neutral(scorer, prompt):
    result = scorer.score(PIANO, prompt)
    assert (result.warnings, result.alignment) == (("unreadable_prompt",), scorer.score(PIANO).alignment)


def test_an_instrumental_fits_no_vocals_and_not_lyrics(scorer):
    def alignment(prompt="", lyrics=""):
        return scorer.score(PIANO, prompt, lyrics=lyrics).alignment

    assert min(alignment("no vocals"), alignment("instrumental")) > 0 > alignment("vocals")
    assert alignment(lyrics="[Verse]\nPaper boats along the gutter") < alignment(lyrics="[Instrumental]") == 0


@pytest.mark.parametrize("size", SIZES)
def test_the_resampler_does_not_matter(size, tune):
    hissy, scorer = tune[0] + np.random.default_rng(0).normal(0, 0.002, tune.shape[1]).astype(np.float32), Scorer(size)
    ours = scorer.score(hissy, sample_rate=RATE).score
    assert scorer.score(soxr.resample(hissy, RATE, 24_000), sample_rate=24_000).score == pytest.approx(ours, abs=0.1)


def test_a_stated_tempo_counts(scorer):
    heard = scorer.describe(BAND).bpm
    assert heard == pytest.approx(124.7, rel=0.05)  # what the example was rendered at
    assert scorer.score(BAND, "125 BPM").alignment > scorer.score(BAND, "85 BPM").alignment


def test_a_reference_favours_its_like(scorer):
    pair = scorer.compare(BAND, PIANO, ref_audio=synth.song(5, 10, RATE), sample_rate=RATE)
    assert pair.b.alignment > pair.a.alignment + 0.5


def test_describe_hears_the_examples(scorer):
    piano = scorer.describe(PIANO, labels=iter(["heavy metal", "classical", "techno", "classical"]))
    assert next(iter(piano.labels)) == "classical"
    assert sum(piano.labels.values()) == pytest.approx(1, abs=0.01)
    assert next(iter(piano.voice)) == "instrumental"
    assert next(iter(piano.instruments)) == "piano"
    assert " with piano" in piano.caption
    band = scorer.describe(BAND)
    assert next(iter(band.genre)) in band.caption
    assert not [
        name for name, value in (piano.genre | piano.instruments).items() if value < 0.5 and name in piano.caption
    ]
    assert scorer.describe(np.zeros(RATE), sample_rate=RATE).caption == "Silence."
    with pytest.raises(TinyEvalError, match="cannot read the label 'qzxv'"):
        scorer.describe(PIANO, labels=["qzxv"])


def test_the_piano_examples_caption_names_its_genre(scorer):
    piano = scorer.describe(PIANO)
    assert next(iter(piano.genre)) in piano.caption


def test_only_what_is_sung_counts_as_lyrics():
    written = "[ti:Boats]\r\n[00:01.50]Paper <00:02.00>boats\r\n(Chorus)\r\nVerse 2:\r\n【副歌】\r\n纸船\r\n...\r\nThe bridge (oh)"
    assert sung_lines(written) == ["Paper boats", "纸船", "The bridge (oh)"]


@pytest.mark.parametrize("size", SIZES)
def test_int8_follows_float(size, tunes):
    rng = np.random.default_rng(0)
    clips = [Clip(damage.damaged(tune, kind, 0.3, rng), damage.RATE) for tune in tunes for kind in ("noise", "warble")]
    clips += [Clip(tune, damage.RATE) for tune in tunes]
    int8, exact = (
        [bundle.score(clip, Context("pop")).score for clip in clips]
        for bundle in (Bundle.load(size), with_float_audio(size))
    )
    assert np.corrcoef(int8, exact)[0, 1] >= 0.995
    assert int8 == pytest.approx(exact, abs=0.3)


@needs_export
@pytest.mark.parametrize("size", SIZES)
def test_quantization_is_static_and_in_the_reduced_range(size):
    import onnx

    graph = onnx.load(shipped_models()[size] / "audio.onnx").graph
    weights = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.data_type == onnx.TensorProto.INT8]
    assert max(np.abs(values.astype(int)).max() for values in weights) <= 64
    assert "DynamicQuantizeLinear" not in {node.op_type for node in graph.node}


@needs_program("qemu-x86_64")
def test_int8_scores_are_the_same_on_a_cpu_without_vnni(scorer):
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-m", "tiny_eval", "rank", BAND, "--prompt", "pop"]
    (row,) = parse(subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True).stdout)
    assert row["score"] == pytest.approx(scorer.score(BAND, "pop").score, abs=0.01)
    # A host without VNNI would overflow alike, but the float graph cannot.
    assert row["musicality"] == pytest.approx(
        with_float_audio("small").score(Clip(BAND), Context()).musicality, abs=0.15
    )


def test_a_little_silence_is_free_and_dead_air_is_not(scorer, tune):
    scores = [scorer.score(np.pad(tune[0], (RATE, after * RATE)), sample_rate=RATE).score for after in (0, 1, 6, 30)]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)
    assert scores[1] > scores[2] > scores[3] > scorer.manifest.calibration.floor
