"""Our ports of the open teachers, against what their makers' packages gave for `make_stand_in.clip("teachers")`.

upstream_values.json came from audiobox_aesthetics 0.0.4 (`AesPredictor.forward`, fp32, given samples at 16 kHz), and from
musicnn 0.1.0 (`extractor`, on the clip at an RMS of 0.12). musicnn ran with what its own, older dependencies did by
default: librosa's reflected padding, and numpy's widening of its float16 spectrogram before it is scaled.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from support import needs_export, needs_module

pytestmark = needs_export
UPSTREAM = json.loads(Path(__file__).with_name("upstream_values.json").read_text())


@pytest.fixture
def clip(stand_in_maker):
    import torch

    return lambda seconds: torch.tensor(stand_in_maker["clip"]("teachers", seconds, 16_000), dtype=torch.float32)


def test_both_forms_of_audiobox_give_its_makers_scores(clip):
    from tiny_eval.export.teachers.audiobox import Audiobox

    network = Audiobox()
    fast, plain = network.label(clip(10))[0], network(clip(10)[None])[0]
    np.testing.assert_allclose(fast, plain, atol=2e-3)
    np.testing.assert_allclose(fast, UPSTREAM["audiobox"]["10"], atol=2e-3)
    np.testing.assert_allclose(network.label(clip(2.5))[0], UPSTREAM["audiobox"]["2.5"], atol=2e-3)


def test_audiobox_in_int8_stays_near_its_makers_scores(clip):
    import torch

    from tiny_eval.export.teachers.audiobox import Audiobox

    np.testing.assert_allclose(Audiobox(torch.int8).label(clip(2.5))[0], UPSTREAM["audiobox"]["2.5"], atol=0.15)


def test_whispers_layers_are_those_of_transformers_own_forward_pass(clip):
    import torch
    from transformers import WhisperFeatureExtractor

    from tiny_eval.export.teachers.whisper import WhisperEncoder

    network, samples = WhisperEncoder(), clip(3).repeat(10)
    samples *= 0.1 / samples.square().mean().sqrt()
    mel = WhisperFeatureExtractor()(samples.numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    theirs = torch.cat(network.encoder(mel, output_hidden_states=True).hidden_states[:-1])  # it normalises the last
    expected = torch.layer_norm(theirs - network.encoder.embed_positions.weight, theirs.shape[2:])
    np.testing.assert_allclose(network.label(samples)[:-1], expected, atol=0.02)


@needs_module("tensorflow")
def test_musicnn_gives_its_makers_tags_and_embeddings(clip, cache):
    import torch

    from tiny_eval.export.teachers.musicnn import TAGS, Musicnn

    network, expected = Musicnn(cache, torch.device("cpu"), torch.float32), UPSTREAM["musicnn"]
    logits, embedding = network.label(clip(3))
    assert dict(zip(TAGS, logits.tolist(), strict=True)) == pytest.approx(expected["logits"], abs=0.01)
    firsts = expected["first_embedding_values"]
    np.testing.assert_allclose(embedding.reshape(2, 200)[:, :8], [firsts["MTT"], firsts["MSD"]], atol=0.01)
