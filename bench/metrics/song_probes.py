"""A song must beat each spoiled version of itself, and must not be charged as it is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.samples import Samples
from tiny_eval.audio.windows import WindowStream
from tiny_eval.bench import stats
from tiny_eval.bench.findings import Finding
from tiny_eval.bench.signals import song_flaws
from tiny_eval.bench.signals.damage import RATE
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.terminal import track
from tiny_eval.model.bundle import Bundle, Context

_SHORTEST_SECONDS, _LONGEST_SECONDS = 45, 90
MARGIN = 0.15  # of the score
_MIN_WINS, _MAX_CHARGED = 0.9, 0.05


def song_findings(bundle: Bundle, clips: Sequence[Clip]) -> Iterator[Finding]:
    """Of the clips that are long enough, if there are two: a collage needs another song."""

    @lru_cache(16)
    def opening(index: int) -> Samples:
        """Without silence at its ends, which some versions would fill with sound, and so escape its charge."""
        with suppress(TinyEvalError):  # the other probes report it
            windows = WindowStream(clips[index], FrontEnd(max_seconds=_LONGEST_SECONDS, last_window="short"))
            return np.concatenate([np.zeros(0, np.float32), *(window.samples for window in windows)])
        return np.zeros(0, np.float32)

    long = [index for index in range(len(clips)) if len(opening(index)) >= _SHORTEST_SECONDS * RATE]
    if len(long) < 2:
        return
    drops, charged = defaultdict(list), []
    for place, index in enumerate(track(long, "Probing whole songs", len(long))):
        song, rng = opening(index), np.random.default_rng(index)
        if not (intact := bundle.score(Clip(song, RATE), Context())).windows:
            continue

        def another(rng: Generator, place: int = place) -> Samples:
            return opening(long[place - rng.integers(1, min(len(long), 12))])

        best = max(intact.windows, key=lambda window: window.score)
        start = min(round(best.start_time * RATE), len(song) - 11 * RATE)
        versions = {"its best 10 s looped": song_flaws.looped(song, start, 10 * RATE, rng)}
        versions |= {name: flaw(song, another, rng).samples for name, flaw in song_flaws.FLAWS.items()}
        for name, samples in versions.items():
            drops[name].append(intact.score - bundle.score(Clip(samples, RATE), Context()).score)
        charged.append(-bundle.score(clips[index], Context()).parts.flaws > MARGIN)
    for name, values in drops.items():
        wins = stats.mean(np.array(values) >= MARGIN)
        verdict = (
            "never trained on"
            if name in song_flaws.UNSEEN_FLAWS
            else "ok"
            if (wins.value or 0) >= _MIN_WINS
            else "FAILS"
        )
        yield Finding(f"Whole songs: how often the score falls by {MARGIN}", name.replace("_", " "), wins, verdict)
    share = stats.mean(charged)
    verdict = "ok" if (share.value or 0) <= _MAX_CHARGED else "FAILS"
    yield Finding("Whole songs as they are", f"charged more than {MARGIN}", share, verdict)
