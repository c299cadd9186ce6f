"""A clip in, its frames out. This is nearly all the work of scoring, and all that a worker process does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import numpy as np

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.mel import log_mel
from tiny_eval.audio.windows import WindowStream
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.model.session import Array, Embedded
from tiny_eval.model.tempo import ONSET_BANDS, onsets

_SHORT_SECONDS = 3.0
_PEAKS = 120
POWER_SECONDS = 0.25
_SECONDS_TOGETHER = 30.0  # a stage that runs a few times in a row finds its code and weights in the CPU's cache


@dataclass(frozen=True)
class Encoding:
    """Silence has no windows."""

    frames: list[Array]  # for each window, [frames, width]
    spans: list[tuple[float, float]]  # for each window, its start and end in the source
    weights: Array  # for each window, the seconds that no earlier window covered; if sampled, that it stands for
    peaks: list[Array]  # for each window, its highest sample in each of _PEAKS equal parts, to draw it by
    powers: list[Array]  # for each window, the mean square of its samples in each POWER_SECONDS; full scale is 1
    seconds: float
    warnings: tuple[str, ...]
    onsets: Array | None = None  # [frames, ONSET_BANDS] over the whole clip, to measure its tempo by; if asked for
    gain: float = 1.0  # by which a very quiet or loud clip was scaled, before its peaks and powers were measured
    summaries: Sequence[Array] = ()  # for each window, its `Embedded.summary`
    spectra: Sequence[Array] = ()  # for each window, the mean of each band of its log-mel; `tune` learns tone from it
    sampled_seconds: float | None = None  # how much was heard, if only excerpts were; its windows are then not adjacent

    @property
    def heard_seconds(self) -> float:
        return self.seconds if self.sampled_seconds is None else self.sampled_seconds

    def holding(self, windows: list[Embedded]) -> "Encoding":
        summaries = [window.summary for window in windows if window.summary is not None]
        return replace(self, frames=[window.frames for window in windows], summaries=summaries)

    def head_inputs(self, part: slice = slice(None)) -> dict[str, Array]:
        """What a student's tagger and song-level head read of these windows, by their inputs' names."""
        return {
            "audio": np.concatenate(self.frames[part]),
            "summaries": np.array(self.summaries[part]),
            "audio_weights": self.weights[part],
            "powers": np.array(self.powers[part]),
        }

    @property
    def embedding(self) -> Array:
        """For a clip that is not silent: the mean over time of its frames, and then of a student's steps.

        The steps keep timbre and pace that the frames have dropped, so a taste is learned from fewer votes with them.
        """
        windows = np.stack([frames.mean(axis=0) for frames in self.frames])
        if self.summaries:
            windows = np.hstack([windows, np.hsplit(np.array(self.summaries), 2)[0]])
        return self.weights @ windows / self.weights.sum()


@cache
def _keep_window_buffers() -> None:
    """glibc hands freed memory back to the kernel beyond twice the largest block that it has seen freed (mallopt(3)).

    Showing it one large block, never touched, spares a thousand page faults a clip.
    """
    np.empty(2**22, np.uint8)


def _peaks(samples: Array) -> Array:
    size = len(samples) // _PEAKS
    return np.maximum.reduceat(samples[: size * _PEAKS], np.arange(_PEAKS) * size)


def _powers(samples: Array, size: int) -> Array:
    blocks = samples[: len(samples) // size * size].reshape(-1, size)
    return np.vecdot(blocks, blocks) / size


def _stream(clip: Clip, front_end: FrontEnd) -> WindowStream:
    if not clip.sample_seconds:
        return WindowStream(clip, front_end)
    from tiny_eval.audio.sampling import SampledStream

    return SampledStream(clip, front_end)


def encode(
    clip: Clip,
    front_end: FrontEnd,
    embed: Callable[[list[Array]], list[Embedded]],
    abandoned: Callable[[], bool] | None,
    with_onsets: bool = True,
) -> Encoding:
    """`embed` maps a few windows' log-mel to their frames. `abandoned` says whether nobody awaits them any more."""
    _keep_window_buffers()
    stream = _stream(clip, front_end)
    with_onsets = with_onsets and front_end.level == "per_window"  # only students measure tempo
    for windows in stream.passes():
        rises = [np.zeros((0, ONSET_BANDS), np.float16)]
        embedded, spans, weights, peaks, powers, spectra = [], [], [], [], [], []
        together = max(1, int(_SECONDS_TOGETHER / front_end.window_seconds))
        while group := list(islice(windows, together)):
            if abandoned and abandoned():
                raise TinyEvalError("the run was stopped")
            mels = []
            for window in group:
                spans.append((window.start, window.end))
                weights.append(window.fresh_seconds)
                peaks.append(_peaks(window.samples))
                powers.append(_powers(window.samples, round(POWER_SECONDS * front_end.sample_rate)))
                mels.append(log_mel(window.samples, front_end))
                spectra.append(mels[-1][::8].mean(axis=0))
                if with_onsets:
                    fresh_frames = round(window.fresh_seconds * front_end.frame_rate)
                    rises.append(onsets(mels[-1])[-max(1, fresh_frames) :])
            group.clear()  # so that the graph, and then the next windows, reuse their memory
            embedded += embed(mels)
    warnings, heard = stream.warnings, sum(weights)
    if not embedded:
        warnings.append("silent")
    elif heard < _SHORT_SECONDS:
        warnings.append("too_short")
    if embedded and heard < stream.seconds / 2:
        warnings.append("mostly_silent")
    details = tuple(dict.fromkeys(warnings)), np.concatenate(rises) if with_onsets else None, stream.gain
    timing = spans, np.array(weights, np.float32), peaks, powers, stream.seconds
    return Encoding([], *timing, *details, spectra=spectra, sampled_seconds=stream.sampled_seconds).holding(embedded)
