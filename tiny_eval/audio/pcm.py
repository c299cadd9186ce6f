"""Decode uncompressed files with soundfile, as far as their samples really go."""

import os
import zlib
from collections.abc import Generator
from contextlib import nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO

from tiny_eval.audio.containers import COVER_ART_BYTES, PartEnd, after_audio, find_file, metadata_start, read_at
from tiny_eval.audio.excerpts import Excerpts
from tiny_eval.audio.headers import LENGTH_FIELDS, SLACK_BYTES, is_cut, is_placeholder, stated_bytes
from tiny_eval.audio.samples import (
    BLOCK_FRAMES,
    CUT_OFF,
    DAMAGED,
    Block,
    check_limits,
    clip_span,
    frames_within,
    to_float,
    wanted_spans,
)
from tiny_eval.audio.source import section
from tiny_eval.clip import Clip

if TYPE_CHECKING:
    import soundfile

_SAMPLE_BYTES = {"PCM_U8": 1, "PCM_S8": 1, "ALAW": 1, "ULAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
_SAMPLE_BYTES |= {"FLOAT": 4, "DOUBLE": 8}
_TAG_BYTES = 2**16  # a file that was written as a stream ends in no cover art
_PROBED_SAMPLES = 4096


class _Searched:
    stop = 0  # no other file starts before this byte


@lru_cache(64)
def _searched(location: str, version: str, began: float) -> _Searched:
    """Shared by all spans of one version of a file that states no length, so that together they search it once."""
    return _Searched()


def open_pcm(file: BinaryIO) -> "soundfile.SoundFile | None":
    """None for any other kind of file, and for a compressed payload."""
    magic = read_at(file, 0, 4)
    file.seek(0)
    if magic not in LENGTH_FIELDS:
        return None
    import soundfile

    try:
        sound = soundfile.SoundFile(file)
        if sound.subtype in _SAMPLE_BYTES:
            return sound
        sound.close()
    except soundfile.LibsndfileError:
        pass
    file.seek(0)
    return None


def pcm_blocks(
    clip: Clip,
    file: BinaryIO,
    sound: "soundfile.SoundFile",
    began: float,
    warnings: list[str],
    excerpts: Excerpts | None,
) -> Generator[Block, None, PartEnd]:
    """Decode a file whose audio starts `began` seconds into the clip's."""
    rate, frame_bytes = sound.samplerate, sound.channels * _SAMPLE_BYTES[sound.subtype]
    sound.seek(0)
    first_byte, size = file.tell(), file.seek(0, os.SEEK_END)
    check_limits(clip, sound.channels, rate, began + sound.frames / rate)
    last_wanted = first_byte + frames_within(clip_span(clip), rate, size // frame_bytes, began)[1] * frame_bytes
    stated = stated_bytes(file, first_byte, sound.frames * frame_bytes)
    version = clip.location and clip.version()
    searched = _searched(clip.location, version, began) if version else _Searched()
    last_byte, following = _find_end(file, first_byte, stated, last_wanted, searched)
    if 0 < stated < last_byte - first_byte and _is_noise(file, first_byte + stated, _SAMPLE_BYTES[sound.subtype]):
        last_byte = first_byte + stated
        warnings.append(DAMAGED)
    frames = (last_byte - first_byte) // frame_bytes
    check_limits(clip, sound.channels, rate, began + frames / rate)
    reaches_end = frames_within(clip_span(clip), rate, frames, began)[1] == frames
    if reaches_end and following is None and stated not in (size, size - 8) and is_cut(stated, size - first_byte):
        warnings.append(CUT_OFF)
    dtype = "int16" if sound.subtype == "PCM_16" else "float32"  # numpy converts faster than libsndfile
    with nullcontext(sound) if frames <= sound.frames else _headerless(file, sound, first_byte, last_byte) as reader:
        for index, times in enumerate(wanted_spans(clip, excerpts, began + frames / rate)):
            start, stop = frames_within(times, rate, frames, began)
            reader.seek(start)
            for first in range(start, stop, BLOCK_FRAMES):
                samples = reader.read(min(BLOCK_FRAMES, stop - first), dtype=dtype, always_2d=True)
                yield Block(to_float(samples.T), rate, index)
    return PartEnd(began + frames / rate, following if reaches_end else None)


def _find_end(
    file: BinaryIO, first_byte: int, stated: int, last_wanted: int, searched: _Searched
) -> tuple[int, int | None]:
    """Where the samples end, and where another file starts. Nothing is searched for far beyond `last_wanted`."""
    size, stated_end = file.seek(0, os.SEEK_END), first_byte + max(0, stated)
    fits, following = first_byte < stated_end <= size, None
    if fits:
        if last_wanted + first_byte < stated_end:  # a length that is too large is so by a header at most
            return stated_end, None
        if stated_end < size and (overrun := find_file(file, max(first_byte, stated - 8), stated_end)):
            return metadata_start(file, max(first_byte, overrun - _TAG_BYTES), overrun), overrun
        following, unexplained = after_audio(file, stated_end, SLACK_BYTES)
        if not unexplained:
            return stated_end, following
    # The stated length is wrong, so the samples run up to the next file, or to the metadata that ends this one.
    reach = min(size, last_wanted + SLACK_BYTES)
    if found := find_file(file, max(first_byte, searched.stop), reach, read_at(file, 0, 16)):
        following = found
    searched.stop = max(searched.stop, found or reach)
    stop = following or size
    earliest = stop - (_TAG_BYTES if is_placeholder(stated) else COVER_ART_BYTES)
    return metadata_start(file, max(first_byte, earliest), stop), following


def _is_noise(file: BinaryIO, position: int, sample_bytes: int) -> bool:
    """Whether the bytes there are compressed data. Of samples, the most significant bytes can still be compressed."""
    data = read_at(file, position, _PROBED_SAMPLES * sample_bytes)
    return all(len(zlib.compress(lane)) >= len(lane) for lane in (data[n::sample_bytes] for n in range(sample_bytes)))


def _headerless(file: BinaryIO, sound: "soundfile.SoundFile", start: int, stop: int) -> "soundfile.SoundFile":
    """libsndfile stops at the stated length, unless it is given the samples alone."""
    import soundfile

    usual = "BIG" if sound.format in ("AIFF", "CAF", "AU") else "LITTLE"
    endian = usual if sound.endian == "FILE" else sound.endian
    samples = section(file, start, stop)
    return soundfile.SoundFile(samples, "r", sound.samplerate, sound.channels, sound.subtype, endian, "RAW")
