"""Keep a copy that browsers can play, while a clip with `copy_to` is decoded, so that nothing is read twice."""

import os
import re
import shutil
import struct
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, BinaryIO

import numpy as np

from tiny_eval.audio.containers import find_file, read_at
from tiny_eval.audio.samples import Block, Samples
from tiny_eval.audio.source import section
from tiny_eval.clip import Clip, is_url
from tiny_eval.errors import TinyEvalError

DECODED_SUFFIX = ".decoded.wav"  # such a copy holds only the clip's span; the others hold the whole file
# FFmpeg's names for the containers and codecs that Chromium and Firefox both play.
_SUFFIXES = {
    ("mp3", "mp3"): ".mp3",
    ("flac", "flac"): ".flac",
    ("ogg", "vorbis"): ".ogg",
    ("ogg", "opus"): ".ogg",
    ("mov", "aac"): ".m4a",
    ("matroska", "opus"): ".webm",
    ("matroska", "vorbis"): ".webm",
}
_WAV_FORMATS = {(1, 8), (1, 16), (1, 24), (3, 32)}  # format tag (1 is integer, 3 is float) and bits in a sample
_EXTENSIBLE = 0xFFFE  # the real format tag then opens the subformat, 24 bytes into the chunk
_MAX_WAV_CHUNKS = 100
# A frame's sync, its side information, the name, flags that announce both counts, the frames, and the bytes.
_INFO_FRAME = re.compile(rb"\xff[\xe0-\xff].{11,36}Info\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
_TAG_BYTES = 2048  # small tags may follow the frames that it counts
_MAX_WAV_BYTES = 2**32 - 2**10  # its sizes have 32 bits; that is over six hours of stereo at 44.1 kHz


def is_local(clip: Clip) -> bool:
    return clip.location is not None and not is_url(clip.location)


def find_copy(clip: Clip) -> Path | None:
    names = (f"{clip.copy_to}{suffix}" for suffix in {DECODED_SUFFIX, ".wav", *_SUFFIXES.values()})
    return next((Path(name) for name in names if clip.copy_to and os.path.exists(name)), None)


def copy_encoded(clip: Clip, file: BinaryIO) -> bool:
    """Whether browsers can play the file without its being decoded. Its bytes are saved unless they lie on disk."""
    suffix = _playable_suffix(clip, file)
    try:
        if suffix == ".mp3" and not _states_constant_rate(file):
            return _repack_mp3(clip, file)
        if suffix and not is_local(clip):
            file.seek(0)
            with _new_copy(clip, suffix) as copy:
                shutil.copyfileobj(file, copy)
        return suffix is not None
    finally:
        file.seek(0)


def copy_decoded(clip: Clip, blocks: Iterator[Block]) -> Iterator[Block]:
    """The same blocks, written to a 16-bit WAV as they pass."""
    if (first := next(blocks, None)) is None:
        return
    rate, channels = round(first.sample_rate), 2 if len(first.channels) == 2 else 1
    with _new_copy(clip, DECODED_SUFFIX) as copy, wave.open(copy, "wb") as sound:
        sound.setparams((channels, 2, rate, 0, "NONE", ""))
        for run_rate, run in groupby(chain([first], blocks), key=lambda block: block.sample_rate):
            resampler = None
            if round(run_rate) != rate:  # joined files may differ in rate, and a WAV has only one
                import soxr

                resampler = soxr.ResampleStream(run_rate, rate, channels)
            for block in run:
                samples = list(block.channels)
                samples = samples if len(samples) == channels else [np.mean(samples, 0)] * channels
                if resampler:
                    samples = list(resampler.resample_chunk(np.column_stack(samples)).T)
                if copy.tell() + 2 * channels * len(samples[0]) < _MAX_WAV_BYTES:
                    sound.writeframesraw(_interleaved(samples))
                try:
                    yield block
                except GeneratorExit:  # a model that hears only a clip's start stops here; keep what it heard
                    return


def _interleaved(channels: list[Samples]) -> bytes:
    frames = np.empty((len(channels[0]), len(channels)), np.int16)
    with np.errstate(invalid="ignore", over="ignore"):  # samples that are not finite are refused further on
        for index, channel in enumerate(channels):
            scaled = channel * np.float32(2**15)
            frames[:, index] = scaled.clip(-(2**15), 2**15 - 1, out=scaled)
    return frames.tobytes()


@contextmanager
def _new_copy(clip: Clip, suffix: str) -> Iterator[IO[bytes]]:
    """It gets its name only when whole, since two workers may copy one clip at once."""
    target = Path(f"{clip.copy_to}{suffix}")
    try:
        with NamedTemporaryFile(dir=target.parent, delete=False) as copy:
            yield copy
        os.replace(copy.name, target)
    except OSError as error:
        raise TinyEvalError(
            f"{clip.name}: cannot be copied for the report into {target.parent.parent} ({error.strerror})"
        ) from None


def _playable_suffix(clip: Clip, file: BinaryIO) -> str | None:
    head = read_at(file, 0, 16)
    if head.startswith(b"RIFF"):
        return ".wav" if _is_plain_wav(file) else None
    if _states_constant_rate(file):  # most MP3s, known for a fraction of what opening one costs
        return ".mp3"
    if find_file(file, 1, file.seek(0, os.SEEK_END), head) is not None:  # of joined files, browsers play the first
        return None
    from tiny_eval.audio.ffmpeg import container_and_codec

    try:
        return _SUFFIXES.get(container_and_codec(clip, file))
    except TinyEvalError:  # the decoder may still read it, and says why if it cannot
        return None


def _states_constant_rate(file: BinaryIO) -> bool:
    """Whether it is an MP3 whose first frame holds an Info header, the constant-rate kind, that covers the file."""
    tag, start = read_at(file, 0, 10), 0
    if tag.startswith(b"ID3"):  # seven bits in each byte of its length
        start = 10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(tag[6:]))
    header = _INFO_FRAME.match(read_at(file, start, 64))
    left = file.seek(0, os.SEEK_END) - start
    return header is not None and abs(left - int.from_bytes(header[1], "big")) < _TAG_BYTES


def _repack_mp3(clip: Clip, file: BinaryIO) -> bool:
    """Move its frames, undecoded, into an MP4, which has an index.

    Browsers seek in an MP3 by guessing a byte offset. At a variable rate that misses by a second, and by up to a minute
    where there is no Xing header.
    """
    import av

    from tiny_eval.audio.ffmpeg import open_container

    try:
        with open_container(clip, section(file, 0)) as source, _new_copy(clip, ".m4a") as copy:
            with av.open(copy, "w", format="mp4") as target:
                track = source.streams.audio[0]
                repacked, kinds = target.add_stream_from_template(track), set()
                for packet in source.demux(track):
                    header = bytes(packet)[:4]
                    if len(header) == 4 and header[0] == 0xFF:  # tags between joined files come as packets too
                        kinds.add((header[1] & 0xFE, header[2] & 0x0C, header[3] >= 0xC0))  # version, rate, mono
                        packet.stream = repacked
                        target.mux_one(packet)
            if len(kinds) != 1:
                raise ValueError("an MP4 track has one sample rate and one number of channels")
    except (av.FFmpegError, ValueError):
        return False
    return True


def _is_plain_wav(file: BinaryIO) -> bool:
    """Browsers trust a WAV's sizes, where the decoder repairs them. So its chunks must fill the file exactly."""
    end, position, playable = file.seek(0, os.SEEK_END), 12, False
    for _ in range(_MAX_WAV_CHUNKS):
        file.seek(position)
        name, size, tag, bits, subformat = struct.unpack("<4sIH12xH8xH", file.read(34).ljust(34))
        if name == b"RIFF" or not name.strip(b" _").isalnum():
            return False
        if name == b"fmt ":
            playable = (subformat if tag == _EXTENSIBLE else tag, bits) in _WAV_FORMATS
        position += 8 + size + size % 2
        if position >= end:
            return playable and position - end <= size % 2
    return False
