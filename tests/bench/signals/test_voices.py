import numpy as np
import pytest

from tiny_eval.bench.signals import voices
from tiny_eval.bench.signals.damage import RATE, rms

TIMES = np.arange(3 * RATE) / RATE


def chord(*pitches):
    return sum(np.sin(2 * np.pi * 440 * 2 ** ((pitch - 69) / 12) * TIMES) for pitch in pitches).astype(np.float32)


def test_a_backing_is_chosen_and_transposed_to_suit_the_voice():
    major, cluster = chord(50.4, 54.4, 57.4), chord(48, 49, 50)
    backing = voices.backing_for(chord(60, 64, 67), [cluster, major], np.random.default_rng(0))
    spectrum = np.abs(np.fft.rfft(backing * np.hanning(len(backing))))
    pitch = 69 + 12 * np.log2(np.flatnonzero(spectrum > 0.5 * spectrum.max()) / 3 / 440)
    assert set(np.round(pitch * 2) / 2) == {48, 52, 55}


def test_the_lead_is_what_is_pitched_and_in_the_centre():
    singer, guitar, bass = chord(69), chord(76), chord(33)
    lead = voices.centre_lead(singer + guitar + bass, singer + bass)
    assert rms(lead - singer) < 0.15 * rms(singer)


@pytest.mark.parametrize("flaw", voices.VOICE_DAMAGE)
def test_only_the_voice_is_damaged(flaw):
    voice, backing = chord(60, 72, 91, 103), chord(40)
    alone, mixed = (voices.with_damaged_voice(voice, b, flaw, 0.8, np.random.default_rng(0)) for b in (0, backing))
    assert rms(alone - voice) > 0.05 * rms(voice)
    np.testing.assert_allclose(mixed - alone, backing, atol=1e-5)
