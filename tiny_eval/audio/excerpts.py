"""Which parts of a long clip `sample_seconds` hears."""

import math

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.clip import Clip

Span = tuple[float, float]  # seconds in the source

_LENGTH_SLACK = 0.02  # of a clip's length: excerpts that were spread over a length this near the truth are even enough
_COUNTING_SLACK_SECONDS = 0.25  # packets that are counted but not decoded include the codec's delay and padding


class Excerpts:
    """Whole windows, one in the middle of each of as many equal parts of the clip.

    That needs the clip's length, which is known only at its end. So the first pass over a file believes its header, and
    counts the length as it goes. If the header was wrong or absent, a second pass uses the count.
    """

    def __init__(self, clip: Clip, front_end: FrontEnd) -> None:
        assert clip.sample_seconds
        self._start, self._end = clip.start_time, clip.end_time or math.inf
        self._budget = min(max(clip.sample_seconds, front_end.min_seconds), front_end.max_seconds or math.inf)
        self._longest_whole = max(clip.sample_seconds, self._budget) * (1 + _LENGTH_SLACK) + _COUNTING_SLACK_SECONDS
        self.seconds_each = min(self._budget, front_end.window_seconds)
        self.count = int(self._budget / self.seconds_each)
        self.spans: list[Span] = []
        self.clip_seconds = 0.0  # as counted by the last pass
        self._spread_over: float | None = None

    def expect(self, source_seconds: float) -> list[Span]:
        """The spans to decode, given the length that the source states, or 0. Only the first statement counts."""
        if self._spread_over is None:
            self._spread(self._within_clip(source_seconds))
        return self.spans

    def found(self, source_seconds: float) -> None:
        """Call at the end of a pass, with the length of the source as far as it was read."""
        self.clip_seconds = self._within_clip(source_seconds)

    @property
    def is_worthwhile(self) -> bool:
        """After a pass: false if the clip is short enough to be heard whole."""
        return self.clip_seconds > self._longest_whole

    @property
    def scale(self) -> float:
        """The seconds of the clip that each second of an excerpt stands for."""
        return (self._spread_over or 0) / (self.count * self.seconds_each)

    def correct(self) -> bool:
        """After a pass: if the spans were not spread over the true length, spread them again and return true."""
        is_wrong = not self.spans or not math.isclose(self._spread_over or 0, self.clip_seconds, rel_tol=_LENGTH_SLACK)
        if is_wrong := is_wrong or self.spans[-1][1] > self._start + self.clip_seconds:
            self._spread(self.clip_seconds)
        return is_wrong

    def _within_clip(self, source_seconds: float) -> float:
        return max(0.0, min(source_seconds, self._end) - self._start)

    def _spread(self, seconds: float) -> None:
        self._spread_over = seconds
        middles = (self._start + (part + 0.5) * seconds / self.count for part in range(self.count))
        half = self.seconds_each / 2
        self.spans = [(middle - half, middle + half) for middle in middles] if seconds > self._longest_whole else []
