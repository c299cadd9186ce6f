"""The windows of a clip with `sample_seconds`."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import BinaryIO

import numpy as np

from tiny_eval.audio.decode import decode, keep_copy
from tiny_eval.audio.excerpts import Excerpts
from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.mono import to_mono
from tiny_eval.audio.samples import Samples
from tiny_eval.audio.silence import Level, LevelMeter
from tiny_eval.audio.windows import NEGLIGIBLE_TAIL_SECONDS, Window, WindowStream
from tiny_eval.clip import Clip


class SampledStream(WindowStream):
    """Its `passes` give one window for each excerpt, whose `fresh_seconds` are those of the clip that it stands for.

    A short clip is heard whole. So is one whose excerpts are all silent, since its sound may lie between them.
    """

    def __init__(self, clip: Clip, front_end: FrontEnd) -> None:
        super().__init__(clip, front_end)
        self._excerpts = Excerpts(clip, front_end)
        self._has_sound = False

    @property
    def seconds(self) -> float:
        return super().seconds if self.sampled_seconds is None else self._excerpts.clip_seconds

    def _passes(self, file: BinaryIO | None) -> Iterator[Iterator[Window]]:
        if file and self._clip.copy_to:
            keep_copy(self._clip, file)
            self._clip = replace(self._clip, copy_to=None)
        excerpts, assumed, meter = self._excerpts, self._assumed_level(), self._meter()
        yield self._sampled_windows(file, assumed, meter)
        if excerpts.is_worthwhile:
            if excerpts.correct():
                yield self._sampled_windows(file, assumed, meter := self._meter())
            if assumed.threshold >= 0 and (level := meter.level()) != assumed:
                yield self._sampled_windows(file, level, None)
            if self._has_sound:
                return
        self.sampled_seconds, self.warnings, self.gain = None, [], 1.0
        yield from super()._passes(file)

    def _excerpt_samples(self, file: BinaryIO | None) -> Iterator[tuple[float, Samples]]:
        """Each excerpt's start, and its samples in mono."""
        size = round(self._excerpts.seconds_each * self._front_end.sample_rate)
        with closing(decode(self._clip, self.warnings, file, self._excerpts)) as decoded:
            for index, blocks in groupby(decoded, key=lambda block: block.excerpt):
                samples = np.concatenate([np.zeros(0, np.float32), *to_mono(self._clip, blocks, self._front_end)])
                # Rounding may leave it a little short, which would cost it a step of the model. Damage may leave less.
                if len(samples):
                    is_complete = len(samples) > size - self._front_end.hop
                    yield self._excerpts.spans[index][0], _resized(samples, size) if is_complete else samples

    def _sampled_windows(self, file: BinaryIO | None, level: Level, meter: LevelMeter | None) -> Iterator[Window]:
        """As in a whole clip, silence is dropped at both ends and heard in between."""
        rate, position = self._front_end.sample_rate, 0
        self.gain, self.sampled_seconds, self._has_sound = level.gain, 0.0, False
        last: tuple[float, Samples] | None = None  # the latest excerpt with sound, which may turn out to end the music
        silent_starts: list[float] = []  # of the excerpts after it
        silence_after = 0  # samples at its end
        for start, samples in self._excerpt_samples(file):
            if meter:
                meter.add(samples)
            before, after = _silent_ends(level, samples, position, round(NEGLIGIBLE_TAIL_SECONDS * rate))
            position += len(samples)
            self.sampled_seconds = position / rate
            if before == len(samples):
                silent_starts.append(start)
                continue
            if last:
                yield self._window(*last, level)
                yield from (self._window(time, np.zeros_like(samples), level) for time in silent_starts)
                before = 0
            last, silent_starts, silence_after = (start + before / rate, samples[before:]), [], after
        if last:
            self._has_sound = True
            yield self._window(last[0], last[1][: len(last[1]) - silence_after], level)

    def _window(self, start: float, samples: Samples, level: Level) -> Window:
        front_end, seconds = self._front_end, len(samples) / self._front_end.sample_rate
        length = max(len(samples), round(front_end.min_seconds * front_end.sample_rate))
        stands_for = seconds * self._excerpts.scale
        return Window(_resized(level.corrected(samples), length), start, start + seconds, stands_for)


def _resized(samples: Samples, length: int) -> Samples:
    return samples[:length] if len(samples) >= length else np.pad(samples, (0, length - len(samples)))


def _silent_ends(level: Level, samples: Samples, position: int, least: int) -> tuple[int, int]:
    """How many samples of silence start and end an excerpt. Fewer than `least` are only the wave crossing zero."""
    ends = (samples[:least], position), (samples[-least:], position + max(0, len(samples) - least))
    if all(level.audible(*end).any() for end in ends):
        return 0, 0
    audible = level.audible(samples, position)
    if not audible.any():
        return len(samples), 0
    before, after = int(audible.argmax()), int(audible[::-1].argmax())
    return before * (before >= least), after * (after >= least)
