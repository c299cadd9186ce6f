"""Turn decoded blocks into the windows that a model hears: mono, resampled, trimmed."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np

from tiny_eval.audio.decode import decode
from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.mono import to_mono
from tiny_eval.audio.samples import BLOCK_FRAMES, Samples, rechunk
from tiny_eval.audio.silence import Level, LevelMeter
from tiny_eval.audio.source import open_source
from tiny_eval.clip import Clip

_SAMPLES_HELD = 2**22  # three minutes at 24 kHz
NEGLIGIBLE_TAIL_SECONDS = 0.25  # codec padding should not cost a whole window


class Window(NamedTuple):
    samples: Samples
    start: float  # seconds in the source
    end: float
    fresh_seconds: float  # the part that no earlier window covered


def mono_blocks(
    clip: Clip, front_end: FrontEnd, warnings: list[str], file: BinaryIO | None = None
) -> Iterator[Samples]:
    """The clip in mono at the front end's rate, up to its `max_seconds`."""
    room = round(front_end.max_seconds * front_end.sample_rate) if front_end.max_seconds else 2**62
    with closing(decode(clip, warnings, file)) as decoded:
        for block in to_mono(clip, decoded, front_end):
            yield block[:room]
            if (room := room - len(block)) <= 0:
                return


def load_mono(clip: Clip, front_end: FrontEnd) -> Samples:
    """The whole of `mono_blocks` at once, for tools that need random access."""
    return np.concatenate([np.zeros(0, np.float32), *mono_blocks(clip, front_end, [])])


class WindowStream:
    """Iterate once over a clip's windows. Silence has none. The attributes are complete after that."""

    def __init__(self, clip: Clip, front_end: FrontEnd) -> None:
        self.warnings: list[str] = []
        self.gain = 1.0  # by which the windows are scaled
        self.sampled_seconds: float | None = None  # how much was decoded, if that is not all of the clip
        self._clip = clip
        self._front_end = front_end
        self._decoded_samples = 0
        self._lead_in_samples = 0

    @property
    def seconds(self) -> float:
        """The length decoded, with any silence."""
        return self._decoded_samples / self._front_end.sample_rate

    def __iter__(self) -> Iterator[Window]:
        """The windows of the last pass. Those of the first are held back, or made again if there are too many."""
        with self._open() as file:
            if (assumed := self._assumed_level()).threshold < 0:
                yield from self._windows(file, assumed)
                return
            meter, room = self._meter(), _SAMPLES_HELD // self._front_end.window_samples
            windows = self._windows(file, assumed, meter)
            held = list(islice(windows, room + 1))
            deque(windows, 0)
            level = meter.level()
            yield from held if level == assumed and len(held) <= room else self._windows(file, level)

    def passes(self) -> Iterator[Iterator[Window]]:
        """One or two passes over the windows, of which the last counts. Exhaust each before asking for the next.

        What is silence depends on the whole clip, which is not held in memory. So the first pass assumes a usual level
        and no offset, and measures them. Only if that was wrong is the clip decoded again.
        """
        with self._open() as file:
            yield from self._passes(file)

    def _passes(self, file: BinaryIO | None) -> Iterator[Iterator[Window]]:
        assumed = self._assumed_level()
        meter = self._meter() if assumed.threshold >= 0 else None
        yield self._windows(file, assumed, meter)
        if meter and (level := meter.level()) != assumed:
            yield self._windows(file, level)

    def _open(self) -> AbstractContextManager[BinaryIO | None]:
        return open_source(self._clip) if self._clip.is_encoded else nullcontext()

    def _assumed_level(self) -> Level:
        """Under a negative threshold nothing is silence."""
        silence_db = self._front_end.silence_db
        return Level(-1.0 if silence_db is None else 10 ** (silence_db / 20))

    def _meter(self) -> LevelMeter:
        return LevelMeter(self._front_end.sample_rate, self._assumed_level().threshold)

    def _windows(self, file: BinaryIO | None, level: Level, meter: LevelMeter | None = None) -> Iterator[Window]:
        if level.threshold == np.inf:
            return
        front_end, self.gain = self._front_end, level.gain
        size, rate = front_end.window_samples, front_end.sample_rate

        def window(samples: Samples, offset: int, fresh: int) -> Window:
            start = self._clip.start_time + (self._lead_in_samples + offset) / rate
            return Window(samples, start, start + (size if len(samples) == size else fresh) / rate, fresh / rate)

        previous, offset = np.zeros(0, np.float32), 0
        for chunk in rechunk(self._trimmed(file, level, meter), size):
            length = len(chunk)
            if length == size:
                yield window(level.corrected(chunk), offset, length)
            elif not offset:
                padding = max(0, round(front_end.min_seconds * rate) - length)
                yield window(np.pad(level.corrected(chunk), (0, padding)), 0, length)
            elif front_end.last_window == "short" and length >= front_end.hop:
                yield window(level.corrected(chunk), offset, length)
            elif front_end.last_window == "slide_back" and length > NEGLIGIBLE_TAIL_SECONDS * rate:
                yield window(
                    level.corrected(np.concatenate([previous[length:], chunk])), offset + length - size, length
                )
            previous, offset = chunk, offset + length

    def _trimmed(self, file: BinaryIO | None, level: Level, meter: LevelMeter | None) -> Iterator[Samples]:
        """Drop silence at both ends. Whether silence is the end is known only later, so it is held back as a count."""
        held, started, resting = 0, False, 0.0
        self._decoded_samples = 0
        for block in mono_blocks(self._clip, self._front_end, self.warnings, file):
            if meter:
                meter.add(block)
            position, self._decoded_samples = self._decoded_samples, self._decoded_samples + len(block)
            if started and not held and not level.offsets and abs(block[-1]) > level.threshold:
                yield block
                continue
            audible = level.audible(block, position)
            first = int(audible.argmax())
            if not held:
                resting = level.nearest_offset(float(block[0]))
            if not audible[first]:
                held += len(block)
                continue
            held += first
            if not started:
                self._lead_in_samples, held, started = held, 0, True
            for done in range(0, held, BLOCK_FRAMES):
                yield np.full(min(BLOCK_FRAMES, held - done), resting, np.float32)
            held, resting = 0 if audible[-1] else int(audible[::-1].argmax()), level.nearest_offset(float(block[-1]))
            yield block[first : len(block) - held]
