"""`sample_seconds`: which parts of a clip are heard, whatever its file says about itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ffmpeg, needs_ffmpeg, write_wav
from tiny_eval import Clip, TinyEvalError
from tiny_eval.audio import demux
from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.sampling import SampledStream
from tiny_eval.audio.windows import load_mono

RATE = 16_000
SECONDS = 60
FRONT_END = FrontEnd(RATE)


def rising(seconds, rate=RATE):
    """A tone that tells the time: it starts at 200 Hz, and gains 20 each second."""
    times = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * (200 + 10 * times) * times)).astype(np.float32)


def true_time(second):
    """When a second of that tone starts."""
    return (np.abs(np.fft.rfft(second * np.hanning(RATE))).argmax() - 200) / 20 - 0.5


def sampled(source, sample_seconds=20, front_end=FRONT_END, **span):
    stream = SampledStream(Clip(source, front_end.sample_rate, sample_seconds=sample_seconds, **span), front_end)
    return stream, [list(windows) for windows in stream.passes()][-1]


@pytest.fixture(scope="module")
def wav(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("rising") / "rising.wav", rising(SECONDS), RATE)


def encoded(wav, encoding, path, *cut):
    if encoding.startswith("piped "):  # so that the header states no length
        return ffmpeg(*cut, "-i", wav, "-f", *encoding.split()[1:], "-")
    ffmpeg(*cut, "-i", wav, "-f", *encoding.split(), path)
    return path.read_bytes()


def assert_even(stream, windows, seconds=SECONDS, first=0):
    starts = [first + seconds / 4 - 5, first + seconds * 3 / 4 - 5]
    assert (stream.seconds, stream.sampled_seconds) == (pytest.approx(seconds, abs=0.4), 20)
    assert [window.start for window in windows] == pytest.approx(starts, abs=0.4)
    for window in windows:
        assert len(window.samples) == 10 * RATE
        assert true_time(window.samples[-RATE:]) == pytest.approx(window.end - 1, abs=0.16)


MP3, AAC = "mp3 -compression_level 9", "-c:a aac -aac_coder fast"


@needs_ffmpeg
@pytest.mark.parametrize(
    "encoding",
    [
        *(pytest.param(MP3, marks=pytest.mark.lowest), f"piped {MP3} -q:a 5", "wav", "piped wav", "flac", "piped flac"),
        f"piped mp4 {AAC} -movflags empty_moov -frag_duration 2000000",
        *(
            f"ipod {AAC}",
            f"adts {AAC}",
            f"matroska {AAC} -ar 44100",
            "ogg",
            "piped webm -compression_level 0",
            "asf",
            "wv",
        ),
    ],
)
def test_every_format_is_sampled_evenly_and_the_rest_is_not_decoded(wav, tmp_path, monkeypatch, encoding):
    audio, decoded, plain = encoded(wav, encoding, tmp_path / "take"), [], demux.PacketReader._decode

    def spy(*arguments):
        frames, failed = plain(*arguments)
        decoded.extend(frame.samples / frame.sample_rate for frame in frames)
        return frames, failed

    monkeypatch.setattr(demux.PacketReader, "_decode", spy)
    stream, windows = sampled(audio)
    assert_even(stream, windows)
    assert stream.warnings == []
    assert sum(decoded) < SECONDS / 2
    assert_even(*sampled(audio, start_time=18, end_time=58), seconds=40, first=18)


@needs_ffmpeg
@pytest.mark.parametrize("encoding", [MP3, "wav", "flac", "ogg"])
def test_joined_files_are_sampled_as_one(wav, tmp_path, encoding):
    parts = (encoded(wav, encoding, tmp_path / "part", *cut) for cut in (("-t", 14), ("-ss", 14)))
    assert_even(*sampled(b"".join(parts)))


@needs_ffmpeg
def test_a_header_that_lies_changes_nothing(wav, tmp_path):
    audio = encoded(wav, MP3, tmp_path / "take")
    at = audio.index(b"Info") + 8  # the count of frames
    for factor in (0.1, 0.7, 5):
        frames = int(int.from_bytes(audio[at : at + 4], "big") * factor)
        assert_even(*sampled(audio[:at] + frames.to_bytes(4, "big") + audio[at + 4 :]))
    stream, windows = sampled(audio[: len(audio) // 2])
    assert_even(stream, windows, seconds=30)
    assert "cut_off" in stream.warnings


@needs_ffmpeg
def test_an_mp4_that_is_cut_off_is_sampled_as_far_as_it_goes(wav, tmp_path):
    audio = encoded(wav, f"ipod {AAC} -movflags +faststart", tmp_path / "take")
    stream, windows = sampled(audio := audio[: len(audio) * 2 // 3])
    assert_even(stream, windows, seconds=len(load_mono(Clip(audio), FRONT_END)) / RATE)
    assert "cut_off" in stream.warnings


@given(st.floats(0.1, 200), st.floats(0.01, 100))
def test_excerpts_stay_apart_inside_the_clip_and_stand_for_all_of_it(seconds, sample_seconds):
    samples = np.resize(np.float32([0.5, -0.5]), round(seconds * 1000))
    stream, windows = sampled(samples, sample_seconds, FrontEnd(1000))
    assert stream.seconds == len(samples) / 1000
    assert sum(window.fresh_seconds for window in windows) == pytest.approx(stream.seconds, abs=0.25, rel=0.002)
    if stream.sampled_seconds is None:
        assert seconds < 1.02 * max(sample_seconds, 0.5) + 0.26
    else:
        assert sample_seconds - 10 < stream.sampled_seconds <= max(sample_seconds, 0.5) + 0.001 < seconds
        edges = [0, *(edge for window in windows for edge in (window.start, window.end)), stream.seconds]
        assert edges == sorted(edges)


def test_a_short_clip_scores_exactly_as_without_it(scorer, tune_wav):
    assert scorer.score(tune_wav, "pop", sample_seconds=12) == scorer.score(tune_wav, "pop")


def test_a_sampled_song_has_no_flaws_but_pays_for_its_silence(scorer, tune):
    song = np.tile(tune[0, ::4], 5)
    song[len(song) // 2 :] *= 0.05
    scores = [
        scorer.score(samples, sample_rate=11_025, sample_seconds=seconds)
        for samples in (song, np.pad(song, (0, len(song))))
        for seconds in (None, 40)
    ]
    whole, part, padded_whole, padded_part = scores
    assert (whole.heard_seconds, part.heard_seconds, part.seconds) == (60, 40, 60)
    assert whole.flaws
    assert (part.flaws, part.parts.silence) == ((), 0)
    assert padded_part.parts.silence == pytest.approx(padded_whole.parts.silence, rel=0.25)
    assert padded_part.parts.silence < 0


def test_sound_between_silent_excerpts_is_still_heard():
    stream, windows = sampled(np.pad(rising(5), (0, 55 * RATE)))
    assert (stream.sampled_seconds, [round(window.end) for window in windows]) == (None, [5])


def test_a_very_quiet_clip_is_scaled_as_when_it_is_whole():
    stream, windows = sampled(rising(SECONDS) * 1e-3)
    assert_even(stream, windows)
    assert windows[0].samples.max() == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "forty"])
def test_a_bad_value_is_a_mistake_in_the_call(scorer, tune_wav, seconds):
    with pytest.raises(TinyEvalError, match="sample_seconds"):
        scorer.score_many([tune_wav], sample_seconds=seconds, on_error="floor")
