"""Walk a track's packets: past those that are not wanted, and over those that do not decode."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import av

from tiny_eval.audio.samples import BLOCK_FRAMES, DAMAGED

CAN_FAST_FORWARD = hasattr(av.Packet, "iter_sidedata")  # not in PyAV 15, the last for macOS 13
_WARM_UP_SECONDS = 3.0  # an MP3 frame may draw on 511 earlier bytes, and Opus's filters take a while to settle
_BRIEF_WARM_UP_SECONDS = 0.5  # as exact for lossless codecs, and for MP3 from 32 kHz, whose frames are never tiny
_EXCERPT_WARM_UP_SECONDS = 0.2  # an excerpt need not have exactly the samples that the whole file gives
_LONGEST_VORBIS_FRAME = 4096  # samples
_ROUNDING_SECONDS = 0.05  # a larger step in the time stamps is a join or an edit, and no audio
_PACKETS_AT_ONCE = 20  # reading a few and then decoding them is faster than taking turns
_FIRST_CHECKPOINT_SECONDS = 1.0  # past the packets that a codec's delay trims
_CHECKPOINT_SECONDS = 5.0
_SEEK_MARGIN_SECONDS = 0.1  # Opus's stamps are off by its delay in a seek

# By the seconds of audio up to a packet's end: its position, size and time stamp.
Checkpoints = dict[float, tuple[int | None, int, int | None]]


class SeekError(Exception):
    """A seek missed its checkpoint, so the file must be opened again."""


class PacketReader:
    def __init__(self, container: av.container.InputContainer, track: av.AudioStream) -> None:
        self.has_run_out = self.failed_at_end = False  # known once `frames` has ended
        self._container, self._track = container, track
        self._packets = container.demux(track)
        self._put_back: list[av.Packet] = []  # a packet that was looked at, and comes next
        self._most_samples = 0  # in any frame so far
        self._tick = float(track.time_base or 0)
        self._last_decoded: av.Packet | None = None
        self._last_placed: av.Packet | None = None  # decoded or passed over, and with a known position

    def fast_forward(self, start_time: float, checkpoints: Checkpoints) -> float:
        """Pass over the packets that end well before `start_time`, and return the seconds of audio in them.

        Time stamps restart in joined files and jump in edited ones. So this adds up the packets' stated lengths
        instead, and believes each length only once a packet has decoded to just that. It notes `checkpoints` on its
        way, and seeks to the furthest that an earlier walk noted. Either way the decoder is given the same packets.
        """
        elapsed, believed, warming_up = 0.0, set[float](), False
        next_checkpoint, codec = _FIRST_CHECKPOINT_SECONDS, self._track.codec_context
        name = codec.codec.canonical_name
        is_brief = name in ("flac", "alac") or (name == "mp3" and codec.sample_rate >= 32_000)
        warm_up_time = start_time - (_BRIEF_WARM_UP_SECONDS if is_brief else _WARM_UP_SECONDS)
        with suppress(av.FFmpegError, OSError):
            while (packet := next(self._packets, None)) is not None:
                seconds = (packet.duration or 0) * self._tick
                if not seconds or elapsed + 2 * seconds > start_time:
                    self._put_back = [packet]
                    break
                if not warming_up and elapsed > warm_up_time:
                    codec.flush_buffers()  # as a seek does
                    warming_up = True
                if seconds not in believed or packet.is_discard or list(packet.iter_sidedata()):  # which may trim it
                    stated, seconds = seconds, _decoded_seconds(packet)
                    if math.isclose(seconds, stated):
                        believed.add(stated)
                    if next_checkpoint > _FIRST_CHECKPOINT_SECONDS:
                        next_checkpoint = math.inf  # a seek past this packet would not decode it
                elif warming_up:
                    _decoded_seconds(packet)
                elapsed += seconds
                self._last_placed = self._last_placed if packet.pos is None else packet
                if elapsed >= next_checkpoint and not warming_up:
                    checkpoints[elapsed] = _mark(packet)
                    if next_checkpoint == _FIRST_CHECKPOINT_SECONDS:
                        elapsed = self._skip_ahead(elapsed, warm_up_time, checkpoints)
                    next_checkpoint = elapsed + _CHECKPOINT_SECONDS
        return elapsed

    def decode_up_to(self, start_time: float, checkpoints: Checkpoints) -> float:
        """`fast_forward` for Vorbis, whose packets misstate their lengths at the start of a page.

        So they are decoded to be counted, though only from the furthest checkpoint on.
        """
        elapsed, next_checkpoint = 0.0, _FIRST_CHECKPOINT_SECONDS
        latest = start_time - _LONGEST_VORBIS_FRAME / self._track.codec_context.sample_rate
        with suppress(av.FFmpegError, OSError):
            while elapsed < latest and (packet := next(self._packets, None)) is not None:
                elapsed += _decoded_seconds(packet)
                if packet.pos is None:
                    continue
                self._last_placed = packet
                if elapsed >= next_checkpoint:
                    checkpoints[elapsed] = _mark(packet)
                    if next_checkpoint == _FIRST_CHECKPOINT_SECONDS:
                        elapsed = self._skip_ahead(elapsed, latest, checkpoints)
                    if self._last_placed is not packet:  # it did seek, and a packet overlaps the one before it
                        _decoded_seconds(self._last_placed)
                    next_checkpoint = elapsed + _CHECKPOINT_SECONDS
        return elapsed

    def _skip_ahead(self, elapsed: float, latest: float, checkpoints: Checkpoints) -> float:
        """Go on after the packet of the last checkpoint up to `latest`, and return the seconds before that place."""
        furthest = max((seconds for seconds in list(checkpoints) if seconds <= latest), default=elapsed)
        position, size, stamp = checkpoints[furthest]
        if furthest == elapsed or position is None or stamp is None:
            return elapsed
        by_byte = self._container.format.name == "mp3"  # it has no stamps to seek by; FFmpeg would count from the start
        with suppress(av.FFmpegError, OSError):
            target = position if by_byte else stamp - round(_SEEK_MARGIN_SECONDS / self._tick)
            self._container.seek(target, stream=self._track, unsupported_byte_offset=by_byte)
            self._packets = self._container.demux(self._track)
            for packet in self._packets:
                if _mark(packet) == (position, size, packet.pts if by_byte else stamp):
                    self._last_placed = packet
                    return furthest
                if (packet.pos or 0) > position:
                    break
        raise SeekError

    def skim(self, seconds: float) -> float:
        """Pass over up to that much audio, and return how much it was.

        Unlike `fast_forward`, this believes every length that a packet states. So it works for any codec, but may be
        off by a few milliseconds.
        """
        elapsed, tick, due = 0.0, self._tick, math.inf  # when the next packet should be stamped
        last, placed, is_warm = self._last_decoded, self._last_placed, seconds <= _EXCERPT_WARM_UP_SECONDS
        try:
            if self._container.format.name.startswith(("mov", "mp3")):
                elapsed = self._seek_by_index(seconds - 2 * _EXCERPT_WARM_UP_SECONDS)
            packets, self._put_back = chain(self._put_back, self._packets), []
            for packet in packets:
                length, stamp = (packet.duration or 0) * tick, due if packet.pts is None else packet.pts * tick
                # Matroska rounds each length to a millisecond, which would add up to a few percent.
                if abs(stamp - due) < _ROUNDING_SECONDS:
                    elapsed += stamp - due
                if elapsed + length > seconds:
                    self._put_back = [packet]
                    break
                if not packet.size:  # it only says that the track has ended
                    continue
                if not is_warm and elapsed + 2 * length > seconds - _EXCERPT_WARM_UP_SECONDS:
                    self._track.codec_context.flush_buffers()
                    is_warm = True
                if is_warm or not length:
                    length = _decoded_seconds(packet) or length
                elapsed, due = elapsed + length, stamp + length
                last, placed = packet, placed if packet.pos is None else packet
        except (av.FFmpegError, OSError):
            self.failed_at_end = True
        self._last_decoded, self._last_placed = last, placed
        return elapsed

    def _seek_by_index(self, seconds: float) -> float:
        """Returns how far it went: `seconds` at most.

        Such a seek is exact. MP4 lists every packet with its time, and in an MP3 FFmpeg counts the frames on its way.
        """
        self._put_back = self._put_back or list(islice(self._packets, 1))
        here = self._put_back[0].pts if self._put_back else None
        end = (self._track.start_time or 0) + (self._track.duration or 0)
        if here is None or (ticks := min(seconds / self._tick, end - here - 1 / self._tick)) <= 0:
            return 0.0
        for target in (here + int(ticks), here):  # a file that is cut off lists packets that it does not hold
            with suppress(av.FFmpegError, OSError):
                self._container.seek(target, stream=self._track)
                self._packets = self._container.demux(self._track)
                self._put_back = list(islice(self._packets, 1))
                if self._put_back and self._put_back[0].size and (reached := self._put_back[0].pts) is not None:
                    return (reached - here) * self._tick
        return 0.0

    def frames(self, warnings: list[str], seconds: float) -> Iterator[list[av.AudioFrame]]:
        """Decode a little more than `seconds`, or to the end, in batches of a block at most."""
        samples_left, failed, is_broken = math.inf, False, False
        while seconds >= 0 and not is_broken:
            count = math.ceil(min(samples_left + 2, BLOCK_FRAMES) / (self._most_samples or BLOCK_FRAMES))
            packets, self._put_back = self._put_back, []
            try:
                packets += islice(self._packets, min(count, _PACKETS_AT_ONCE) - len(packets))
            except (av.FFmpegError, OSError):
                is_broken = True
            if not packets:
                break
            frames, failed = self._decode(packets, failed, warnings)
            if frames:
                lengths, rate = [frame.samples for frame in frames], frames[-1].sample_rate
                self._most_samples = max(self._most_samples, *lengths)
                # Should the rate change in a batch, this errs towards decoding more.
                seconds -= (sum(lengths) / rate) if frames[0].sample_rate == rate else 0
                samples_left = seconds * rate
                yield frames
        self.has_run_out = seconds >= 0
        self.failed_at_end |= is_broken or (failed and self.has_run_out)

    def _decode(self, packets: list[av.Packet], failed: bool, warnings: list[str]) -> tuple[list[av.AudioFrame], bool]:
        """Step over packets that do not decode, as players do: a tag between joined MP3s is one.

        `failed` says, before and after, whether one has failed since the last that gave audio.
        """
        decode_packet, last = self._track.codec_context.decode, None
        frames: list[av.AudioFrame] = []
        for packet in packets:
            try:
                fresh = decode_packet(packet)
            except av.FFmpegError:
                failed = True
                continue
            if fresh:
                if failed and DAMAGED not in warnings:
                    warnings.append(DAMAGED)
                frames += fresh
                last, failed = packet, False
        if last is not None:
            self._last_decoded = last
            if last.pos is None:  # in Ogg, only a page's first packet has a position
                last = next((packet for packet in reversed(packets) if packet.pos is not None), self._last_placed)
            self._last_placed = last
        return frames, failed

    def last_bytes(self) -> range:
        """Where in the file the last packet of audio lies. In Ogg, the range starts where its page does."""
        packet = self._last_placed
        return range(0) if packet is None or packet.pos is None else range(packet.pos, packet.pos + packet.size)

    def last_stamps(self) -> tuple[float, float]:
        """When the packet decoded last starts and ends by its time stamp, in seconds from the track's start."""
        packet = self._last_decoded
        if packet is None or packet.pts is None:
            return 0.0, 0.0
        start = packet.pts - (self._track.start_time or 0)
        return start * self._tick, (start + (packet.duration or 0)) * self._tick


def _mark(packet: av.Packet) -> tuple[int | None, int, int | None]:
    return packet.pos, packet.size, packet.pts


def _decoded_seconds(packet: av.Packet) -> float:
    try:
        return sum(frame.samples / frame.sample_rate for frame in packet.decode())
    except av.FFmpegError:
        return 0.0
