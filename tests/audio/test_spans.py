"""Many spans of one file: later ones seek to where earlier ones have been, and get the same samples."""

import numpy as np
import pytest

from support import ffmpeg, needs_ffmpeg
from tiny_eval import Clip
from tiny_eval.audio import demux
from tiny_eval.audio.decode import decode

pytestmark = [needs_ffmpeg, pytest.mark.skipif(not demux.CAN_FAST_FORWARD, reason="needs a later PyAV")]


def heard(source, start, end):
    warnings = []
    blocks = decode(Clip(source, start_time=start, end_time=end), warnings)
    return np.concatenate([block.channels for block in blocks], axis=1).tobytes(), warnings


@pytest.fixture
def seeks(monkeypatch):
    """The seconds that each seek passed over."""
    passed, skip_ahead = [], demux.PacketReader._skip_ahead

    def spy(reader, elapsed, *rest):
        passed.append((reached := skip_ahead(reader, elapsed, *rest)) - elapsed)
        return reached

    monkeypatch.setattr(demux.PacketReader, "_skip_ahead", spy)
    return passed


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(
    "encoding",
    [
        "mp3 -q:a 5",
        pytest.param("mp3 -write_xing 0", marks=pytest.mark.lowest),
        "flac",
        "ipod",
        "opus",
        "webm",
        "ogg -c:a libvorbis",
    ],
)
def test_a_span_has_the_same_samples_whatever_was_read_before(tune_wav, tmp_path, seeks, encoding, parts):
    ffmpeg(
        "-stream_loop", 2, "-i", tune_wav, "-ac", 1, "-ar", 16_000, "-f", *encoding.split(), path := tmp_path / "take"
    )
    path.write_bytes(audio := path.read_bytes() * parts)
    last = 36 * parts
    for start, end in ((last - 4, last - 3), (16, 17), (last - 2, None), (last - 9.3, last - 8), (30.1, 31)):
        assert heard(path, start, end) == heard(audio, start, end)  # bytes are always walked from their start
    assert parts == 2 or max(seeks) > 20


def test_spans_of_joined_streams_find_each_header_whatever_was_read_before(tune_wav, tmp_path):
    (path := tmp_path / "take").write_bytes(audio := ffmpeg("-i", tune_wav, "-ac", 1, "-f", "wav", "-") * 3)
    for start, end in ((2, 3), (11, 13), (1, 2), (23, 25), (11.5, 12.5), (34, None)):
        assert heard(path, start, end) == heard(audio, start, end)


def test_an_overwritten_file_is_walked_afresh(tune_wav, tmp_path, seeks):
    for bit_rate in ("32k", "48k"):
        ffmpeg("-stream_loop", 2, "-i", tune_wav, "-ar", 16_000, "-b:a", bit_rate, path := tmp_path / "take.mp3")
        heard(path, 30, 31)
    assert seeks == [0, 0]
