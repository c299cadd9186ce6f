"""What a take's lane draws and how loud it plays. Times are seconds from the start of the clip."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.results import Score, WindowScore

_MAX_COLUMNS = 400
_HEIGHTS = 26  # a column of the waveform is one letter, from "a" for silence to "z" for the take's peak
_RELATIVE_GATE = 0.1  # as in ITU-R BS.1770, blocks 10 dB below the mean power do not count towards the level
_FADED_POWER = 0.25  # a window 6 dB below the take's level, at either end, belongs to the intro or the fade
_ENDING_SECONDS = 5.0
_WEAK_GAP = 0.5  # below the median window; half a deviation of musicality


def timeline_data(encoding: Encoding, score: Score, start_time: float) -> dict[str, Any]:
    def span(start: float, end: float) -> list[float]:
        return [round(start - start_time, 2), round(end - start_time, 2)]

    # The last window slides back over the one before it, and is drawn only where it adds something.
    ends = [start_time, *(window.end_time for window in score.windows)]
    bars = [
        [*span(max(window.start_time, drawn), window.end_time), round(window.score, 2)]
        for window, drawn in zip(score.windows, ends, strict=False)
    ]
    power = _gated_power(encoding)
    marks = [
        {"kind": flaw.kind, "span": span(flaw.start_time, flaw.end_time), "charge": round(abs(flaw.charge), 2)}
        for flaw in score.flaws
    ]
    if weak := _weak_passage(encoding, score.windows, power):
        marks.append({"kind": "weak", "span": span(weak.start_time, weak.end_time)})
    # Around excerpts lies sound that was not heard, as well as any silence.
    if score.parts.silence < 0 and encoding.spans and encoding.sampled_seconds is None:
        silences = (start_time, encoding.spans[0][0]), (encoding.spans[-1][1], start_time + score.seconds)
        marks += [{"kind": "silence", "span": span(start, end)} for start, end in silences if end - start >= 1]
    return {
        "seconds": round(score.seconds, 3),
        "level": round(10 * float(np.log10(power / encoding.gain**2)), 2) if power else None,  # dB below full scale
        "waveform": _waveform(encoding, start_time),
        "bars": bars,
        "marks": sorted(marks, key=lambda mark: mark["span"]),
    }


def _gated_power(encoding: Encoding) -> float:
    powers = np.concatenate([np.zeros(0), *encoding.powers])
    return float(powers[powers >= _RELATIVE_GATE * powers.mean()].mean()) if len(powers) else 0.0


def _weak_passage(encoding: Encoding, windows: Sequence[WindowScore], power: float) -> WindowScore | None:
    """The lowest window between the intro and the fade, if it is clearly below the rest of the take."""
    if len(windows) < 3:
        return None
    loud = [index for index, powers in enumerate(encoding.powers) if powers.sum() >= _FADED_POWER * power * len(powers)]
    body = windows[max(1, loud[0]) : loud[-1] + 1] if loud else ()
    body = [window for window in body if window.end_time <= windows[-1].end_time - _ENDING_SECONDS]
    weakest = min(body, key=lambda window: window.score, default=None)
    typical = statistics.median(window.score for window in windows)
    return weakest if weakest and weakest.score <= typical - _WEAK_GAP else None


def _waveform(encoding: Encoding, start_time: float) -> str:
    if not encoding.spans:
        return ""
    starts, ends = np.array(encoding.spans).T - start_time
    peaks = np.stack(encoding.peaks)  # [windows, parts]
    steps = (ends - starts) / peaks.shape[1]
    times = starts[:, None] + steps[:, None] * (np.arange(peaks.shape[1]) + 0.5)
    columns = max(1, min(_MAX_COLUMNS, int(encoding.seconds / (1.01 * steps.max() + 1e-9))))  # a peak in each
    heights = np.zeros(columns, np.float32)
    np.maximum.at(
        heights, np.minimum(times.ravel() / encoding.seconds * columns, columns - 1).astype(int), peaks.ravel()
    )
    letters = np.ceil(heights / (heights.max() or 1) * (_HEIGHTS - 1)) + ord("a")
    return letters.astype(np.uint8).tobytes().decode()
