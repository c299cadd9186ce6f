"""The parts of training that are particular to music."""

import numpy as np
import pytest

from support import needs_export
from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.bench.signals import synth

pytestmark = needs_export


@pytest.mark.parametrize(("length", "lags"), [(399, 128), (128, 128), (100, 40), (4, 40)])
def test_the_lag_profile_is_the_autocorrelation(length, lags):
    import torch

    from tiny_eval.export.student.cues import lag_profile

    values = np.random.default_rng(0).normal(size=(length, 3))
    sums = sum(np.correlate(np.pad(column, (0, lags - 1)), column) for column in (values - values.mean(axis=0)).T)
    expected = sums / sums[0] / np.maximum(1 - np.arange(lags) / length, 0.3)
    np.testing.assert_allclose(lag_profile(torch.tensor(values)[None], lags)[0, :lags], expected, atol=1e-3)


def test_a_motif_counts_wherever_it_returns():
    import torch

    from tiny_eval.export.student.cues import motif_returns

    fresh = torch.randn(100, 160, generator=torch.Generator().manual_seed(0))
    returning = torch.cat([fresh[:50], fresh[25:50], fresh[:25]])
    never, always = motif_returns(torch.stack([fresh, returning]))
    assert never.max() < 0.15
    assert always.min() > 0.75


def test_a_crop_is_taught_the_score_of_its_own_part_of_the_window():
    from tiny_eval.export.student.attributes import AttributeHead
    from tiny_eval.export.training.excerpts import Excerpt
    from tiny_eval.export.training.targets import Targets

    rng = np.random.default_rng(0)
    halves, excerpts = rng.normal(size=(2000, 2)), []
    for index, qualities in enumerate(halves):
        frames = rng.normal(0, 0.01, (50, 128)).astype(np.float32)
        frames[:, 0] += np.repeat(qualities, 25)
        labels = {"frames": frames, "scores": np.full(4, qualities.mean(), np.float32)}
        excerpts.append(Excerpt(index, "group", str(index), aesthetics=labels))
    crops = Targets(AttributeHead(8), excerpts, FrontEnd()).of_crops([5, 5], np.array([0, 160]), 160)
    np.testing.assert_allclose(crops["aesthetics"][:, 0], halves[5], atol=0.05)


def test_the_neural_composer_keeps_to_the_passages_notes_but_not_to_its_tune(tmp_path, monkeypatch):
    from tiny_eval.export.corpus import composer, scores

    def piece(seed):
        notes = [(n.start, n.seconds, n.pitch, 90, 0) for n in synth.compose(90, np.random.default_rng(seed), False)]
        return scores.Score(np.array(notes, scores.NOTE), (0,), 80)

    monkeypatch.setattr(composer, "_STEPS", 15)
    network, passage = (
        composer.trained_composer(map(piece, range(4)), tmp_path / "run"),
        scores.excerpt(piece(9), 0, 20),
    )
    attempt, original = (
        network.continued(passage, 0.5, np.random.default_rng(0)).notes,
        scores.excerpt(passage, 0).notes,
    )
    assert set(attempt["pitch"]) <= set(passage.notes["pitch"])
    assert 0.5 < len(attempt) / len(original) < 2
    assert list(attempt["pitch"][:12]) != list(original["pitch"][:12])


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    import torch

    from tiny_eval.export import trainer

    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_CHECKPOINTS", -1)

    def train(checkpoint, stop_after=None):
        torch.manual_seed(0)
        model, calls = torch.nn.Linear(4, 4), []

        def loss(rng):
            if len(calls) == stop_after:
                raise KeyboardInterrupt
            calls.append(None)
            return model(torch.tensor(rng.random((3, 4), np.float32))).square().mean()

        trainer.fit("toy", model, loss, 10, 0.1, checkpoint, hidden_layers=model)
        return model.weight.tolist(), len(calls)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", stop_after=6)
    assert train(tmp_path / "run") == (train(None)[0], 4)


def test_a_fresh_label_sums_exactly_as_a_cached_one():
    """Or a first run and a second, with one seed, would train different weights."""
    from tiny_eval.export.cache import LabelCache

    frames = np.random.default_rng(0).normal(size=(768, 500)).astype(np.float32).T
    fresh, cached = (LabelCache().fetch("toy", "clip", lambda: {"frames": frames})["frames"] for _ in range(2))
    assert fresh.sum(axis=0).tolist() == cached.sum(axis=0).tolist() != frames.sum(axis=0).tolist()


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_steps_as_torchs_own_does(shape):
    import torch

    from tiny_eval.export.muon import Muon

    start, *gradients = torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))
    ours, theirs = start.clone(), start.clone()
    optimizers = Muon([ours], 0.1), torch.optim.Muon([theirs], weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()


def test_what_audiobox_was_not_asked_is_estimated_from_whisper():
    from tiny_eval.export.student.attributes import AttributeHead
    from tiny_eval.export.training.excerpts import Excerpt
    from tiny_eval.export.training.targets import Targets

    rng = np.random.default_rng(0)
    qualities, excerpts = rng.normal(size=300).astype(np.float32), []
    for index, quality in enumerate(qualities):
        frames = rng.standard_normal((4, 128), np.float32)
        speech = {"frames": frames, "summary": quality + rng.standard_normal(200, np.float32)}
        rating = {"frames": frames, "scores": np.full(4, quality)} if index < 200 else None
        excerpts.append(Excerpt(index, "group", str(index), aesthetics=rating, speech=speech))
    targets = Targets(AttributeHead(8), excerpts, FrontEnd())
    estimates = targets.of_crops([*range(300)], np.zeros(300, int), 24)["estimates"]
    assert estimates[:200].isnan().all()
    np.testing.assert_allclose(estimates[200:, 0], qualities[200:], atol=0.3)


def test_the_audio_encoder_computes_the_same_with_gradients_as_without():
    import torch

    from tiny_eval.export.student.audio_encoder import AudioEncoder
    from tiny_eval.export.student.model import SIZES

    encoder, mel = AudioEncoder(SIZES["nano"].audio, FrontEnd()).eval(), torch.randn(2, 72, 160)
    with torch.no_grad():
        expected = encoder(mel)
    torch.testing.assert_close(encoder(mel), expected, atol=1e-4, rtol=1e-4)


def test_a_songs_reference_is_mixed_as_a_voice_only_if_it_is_unaccompanied():
    from tiny_eval import Clip
    from tiny_eval.export.corpus import songs

    rng, band = np.random.default_rng(0), Clip(synth.song(0, 6, 24_000), 24_000)
    tune = synth.render([note for note in synth.compose(5, rng, False) if note.pitch >= 67], 5, 24_000, rng)
    clean, *copies = next(songs.reference_families(Clip(tune, 24_000), [band], None, rng))
    assert clean.fields["voice"]
    assert {copy.fields["flaw"].partition("_")[0] for copy in copies} == {"voice"}
    assert list(songs.reference_families(band, [band], None, rng)) == []
