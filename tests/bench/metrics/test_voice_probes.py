import numpy as np
import pytest

from tiny_eval import Clip
from tiny_eval.batch.request import Request
from tiny_eval.bench.metrics.voice_probes import voice_findings
from tiny_eval.bench.signals import synth, voices
from tiny_eval.bench.signals.damage import RATE
from tiny_eval.model.bundle import Bundle


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    tune = synth.render([note for note in synth.compose(6, rng, False) if note.pitch >= 67], 6, RATE, rng)
    return Request(0, (Clip(tune, RATE),), lyrics="la la"), Request(1, (Clip(synth.song(1, 12, RATE), RATE),))


def test_a_lone_voice_is_put_over_a_backing_and_damaged_in_each_way(rows):
    found = {finding.measure: finding for finding in voice_findings(Bundle.load("small"), rows)}
    assert list(found) == [kind.replace("_", " ") for kind in voices.VOICE_DAMAGE.values()]
    assert found["warble"].note == "ok"


def test_nothing_is_probed_without_a_voice_or_without_a_backing(rows):
    for row in rows:
        assert list(voice_findings(Bundle.load("nano"), [row])) == []
