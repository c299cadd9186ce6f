"""Rendered clips have the instruments and the tempo that their rows state."""

from pathlib import Path

import numpy as np
import pytest

from support import needs_module
from tiny_eval.bench.signals.damage import RATE

SOUND_FONT = Path("/usr/share/sounds/sf2/FluidR3_GM.sf2")
pytestmark = needs_module("fluidsynth")


def melody(rng):
    from tiny_eval.export.corpus.scores import NOTE, Score

    notes = [(step / 2, 0.4, 60 + step % 7 + 5 * part, 90, part) for step in range(24) for part in (0, 1)]
    return Score(np.array(notes, NOTE), (0, 40), 120.0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["metronome", "drum_machine"])
def test_a_beat_has_its_stated_tempo(scorer, kind, seed):
    from tiny_eval.export.corpus import beats

    ((clip,),) = getattr(beats, f"{kind}_families")(None, np.random.default_rng(seed))
    assert scorer.describe(clip.samples, sample_rate=RATE).bpm == pytest.approx(clip.fields["bpm"], rel=0.02)


@pytest.mark.skipif(not SOUND_FONT.exists(), reason="needs fluid-soundfont-gm")
def test_a_solo_has_one_instrument_and_sounds():
    from tiny_eval.export.corpus import renders

    rng = np.random.default_rng(0)
    solos = [clip for (clip,) in renders.ensemble_families(melody, [SOUND_FONT], 1, None, rng)]
    assert [len(clip.fields["instruments"]) for clip in solos] == [1, 1]
    for (clip,) in [*renders.synthesised_families(melody, None, rng), *([solo] for solo in solos)]:
        assert (len(clip.samples), np.abs(clip.samples).max() > 0.05) == (10 * RATE, True)
