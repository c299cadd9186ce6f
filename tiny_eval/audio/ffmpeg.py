"""Decode compressed files with PyAV."""

import math
from collections.abc import Generator
from functools import lru_cache
from typing import Any, BinaryIO

import av

from tiny_eval.audio.containers import PartEnd, after_audio
from tiny_eval.audio.demux import CAN_FAST_FORWARD, Checkpoints, PacketReader, SeekError
from tiny_eval.audio.excerpts import Excerpts
from tiny_eval.audio.frames import joined_frames
from tiny_eval.audio.headers import ogg_end, overruns_file
from tiny_eval.audio.samples import CUT_OFF, DAMAGED, Block, check_limits, clip_span, frames_within, wanted_spans
from tiny_eval.audio.source import section
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError

# Demuxers that read one file and nothing else. Playlists such as hls and concat name other files and addresses.
_SELF_CONTAINED_FORMATS = "aac,ac3,aiff,ape,asf,au,avi,caf,eac3,flac,matroska,mov,mp3,mpegts,ogg,tta,w64,wav,wv"
_LENGTH_SLACK_SECONDS = 0.25  # codec delay and padding make an intact file differ this much from its header
# Not Vorbis, whose lengths are wrong at the start of a page, nor raw AAC, where they miss a change of rate.
_STATES_PACKET_LENGTHS = {
    *(("mp3", "mp3"), ("flac", "flac"), ("mov", "aac"), ("mov", "alac")),
    *(("ogg", "opus"), ("matroska", "opus")),
}
_READ_BYTES = 2**17  # each read is a call back into Python
_INDEX_BYTES = 8192  # this and a hundredth of the audio may follow the last packet, as an index to seek by
_WORTH_SKIPPING_SECONDS = 15.0  # less would save a few milliseconds, and AAC would draw its noise afresh


def open_container(clip: Clip, file: BinaryIO) -> av.container.InputContainer:
    options = {"format_whitelist": _SELF_CONTAINED_FORMATS, "protocol_whitelist": "none"}
    options["indexmem"] = "4096"  # bytes for the index that FFmpeg builds as it reads, which nothing here needs
    # Tags are often not UTF-8. PyAV 19, which needs Python 3.12, tolerates that and no longer takes the option.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        return av.open(file, "r", container_options=options, buffer_size=_READ_BYTES, **lenient)
    except (av.FFmpegError, OSError):
        raise TinyEvalError(
            f"{clip.name}: is not audio in a known format, or is too damaged to open; "
            "export it again as WAV, FLAC, MP3, Ogg, Opus or M4A"
        ) from None


def _main_track(clip: Clip, container: av.container.InputContainer) -> av.AudioStream:
    """The one that a player would choose."""
    tracks = container.streams.audio
    track = next((t for t in tracks if t.disposition & av.stream.Disposition.default), tracks[0] if tracks else None)
    if track is None or track.codec_context is None:
        raise TinyEvalError(f"{clip.name}: has no audio track that can be decoded")
    return track


def _names(container: av.container.InputContainer, track: av.AudioStream) -> tuple[str, str]:
    return container.format.name.partition(",")[0], track.codec_context.codec.canonical_name


def container_and_codec(clip: Clip, file: BinaryIO) -> tuple[str, str]:
    """FFmpeg's names for them."""
    with open_container(clip, section(file, 0)) as container:
        return _names(container, _main_track(clip, container))


@lru_cache(64)
def _checkpoints(location: str, version: str, began: float) -> Checkpoints:
    """Shared by all spans of one version of a file, so that together they walk it once."""
    return {}


def ffmpeg_blocks(
    clip: Clip, file: BinaryIO, began: float, warnings: list[str], excerpts: Excerpts | None, may_seek: bool = True
) -> Generator[Block, None, PartEnd]:
    """Decode a file whose audio starts `began` seconds into the clip's."""
    try:
        container = open_container(clip, file)
    except TinyEvalError:
        if not began:
            raise
        warnings.append(DAMAGED)
        return PartEnd(began, None)
    with container:
        track = _main_track(clip, container)
        track.codec_context.thread_count = 1
        kind, codec = _names(container, track)
        reader, promised, elapsed = PacketReader(container, track), _promised_seconds(container, track), 0.0
        advance = reader.fast_forward if (kind, codec) in _STATES_PACKET_LENGTHS and CAN_FAST_FORWARD else None
        advance = reader.decode_up_to if (kind, codec) == ("ogg", "vorbis") else advance
        if advance and clip.start_time - began >= _WORTH_SKIPPING_SECONDS:
            # An MP3's final padding is trimmed by its time stamps, which a seek loses.
            needs_stamps = kind == "mp3" and promised and (clip.end_time or math.inf) - began > promised - 1
            version = may_seek and not needs_stamps and clip.location and clip.version()
            try:
                elapsed = advance(
                    clip.start_time - began, _checkpoints(clip.location, version, began) if version else {}
                )
            except SeekError:
                return (yield from ffmpeg_blocks(clip, section(file, 0), began, warnings, excerpts, may_seek=False))
        spans, end_time = wanted_spans(clip, excerpts, promised and began + promised), clip_span(clip)[1]
        # An empty last span makes the reader count what follows the excerpts.
        for index, times in enumerate([*spans, (end_time, end_time)] if excerpts else spans):
            if excerpts:
                elapsed += reader.skim(times[0] - began - elapsed)
            for channels, rate, _ in joined_frames(reader.frames(warnings, times[1] - began - elapsed)):
                check_limits(clip, len(channels), rate, began + max(promised, elapsed))
                frames = len(channels[0])
                start, stop = frames_within(times, rate, frames, began + elapsed)
                if start < stop:
                    whole = stop - start == frames
                    yield Block(channels if whole else [channel[start:stop] for channel in channels], rate, index)
                elapsed += frames / rate
        following = _check_end(file, container, reader, elapsed, promised, warnings) if reader.has_run_out else None
        if excerpts and abs(elapsed - promised) < _LENGTH_SLACK_SECONDS:
            elapsed = promised or elapsed  # which leaves out the codec's delay and padding, as decoding does
        # A demuxer steps over what it cannot parse without a word, which leaves the audio behind its time stamps.
        if promised and elapsed < reader.last_stamps()[0] - _LENGTH_SLACK_SECONDS and DAMAGED not in warnings:
            warnings.append(DAMAGED)
    return PartEnd(began + elapsed, following)


def _check_end(
    file: BinaryIO,
    container: av.container.InputContainer,
    reader: PacketReader,
    elapsed: float,
    promised: float,
    warnings: list[str],
) -> int | None:
    """Warn if a file that has been read to its end is not whole, and return where another file follows it."""
    kind = container.format.name
    following, is_whole, is_explained = _account(file, container, reader.last_bytes())
    is_short = max(elapsed, reader.last_stamps()[1]) < promised - _LENGTH_SLACK_SECONDS
    if kind == "mp3":  # tags and padding fail to decode; after one between joined files, the length is a guess
        is_cut = is_short and DAMAGED not in warnings and following is None
    else:
        is_cut = not is_whole or (is_short and kind != "ogg") or (reader.failed_at_end and following is None)
    if is_cut:
        warnings.append(CUT_OFF)
    elif not is_explained and DAMAGED not in warnings:
        warnings.append(DAMAGED)
    return following


def _account(file: BinaryIO, container: av.container.InputContainer, last: range) -> tuple[int | None, bool, bool]:
    """Given the last packet's bytes: where another file follows, whether this one is whole, and if all is heard."""
    if not last:
        return None, True, True
    kind, audio_end, is_whole = container.format.name, last.stop, not overruns_file(file)
    allowed = _INDEX_BYTES + audio_end / 100
    if kind == "ogg":
        audio_end, is_whole = ogg_end(file, last.start)
    elif kind == "flac":  # a frame states no length, so the last packet holds whatever follows it as well
        codec = container.streams.audio[0].codec_context
        longest_frame = int.from_bytes((codec.extradata or b"")[7:10], "big")  # from STREAMINFO; 0 if unknown
        audio_end, allowed = last.start + 1, allowed + (longest_frame or 2**16 * codec.channels)
    if len(container.streams) > 1 and kind not in ("mp3", "flac"):  # their only other streams are cover art, in tags
        allowed = math.inf
    following, unexplained = after_audio(file, audio_end, allowed)
    return following, is_whole, not unexplained


def _promised_seconds(container: av.container.InputContainer, track: av.AudioStream) -> float:
    """The length that the header states, or 0 where FFmpeg only guesses it from the bit rate."""
    kind = container.format.name
    # FFmpeg gives an MP3 a start time only when it has found the Xing header, which counts the frames.
    if kind in ("aac", "ac3", "eac3", "wav", "w64") or (kind == "mp3" and not track.start_time):
        return 0.0
    if track.duration and track.time_base:
        late_start = (track.start_time or 0) if kind == "ogg" else 0  # its length may be only its last time stamp
        return float((track.duration - late_start) * track.time_base)
    # Matroska states when its last stream ends, and it may start late.
    return ((container.duration or 0) - (container.start_time or 0)) / 1e6 if len(container.streams) == 1 else 0.0
