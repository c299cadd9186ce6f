"""A song must beat the same song with only its voice damaged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tiny_eval.batch.request import Request
from tiny_eval.bench import stats
from tiny_eval.bench.findings import Finding
from tiny_eval.bench.signals import voices
from tiny_eval.bench.signals.damage import RATE
from tiny_eval.bench.signals.sung_songs import sung_songs
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.terminal import track
from tiny_eval.model.bundle import Bundle, Context

_MIXES_PER_WINDOW = 3
_MIN_WINS = 0.9


def voice_findings(bundle: Bundle, requests: Sequence[Request]) -> Iterator[Finding]:
    """Of the rows that have lyrics. The others serve as backings."""
    sung = [request.clips[0] for request in requests if request.lyrics]
    backings, wins = [request.clips[0] for request in requests if not request.lyrics], defaultdict(list)
    for index, clip in enumerate(track(sung, "Probing voices", len(sung))):
        rng = np.random.default_rng(index)
        with suppress(TinyEvalError):  # the other probes report it
            for song in sung_songs(clip, backings, _MIXES_PER_WINDOW, rng):
                intact = bundle.score(Clip(song.voice + song.backing, RATE), Context()).score
                for flaw, kind in voices.VOICE_DAMAGE.items():
                    harmed = voices.with_damaged_voice(song.voice, song.backing, flaw, song.strength(rng), rng)
                    wins[kind].append(bundle.score(Clip(harmed, RATE), Context()).score < intact)
    for kind, values in wins.items():
        verdict = "ok" if np.mean(values) >= _MIN_WINS else "FAILS"
        yield Finding("Only the voice damaged: how often it falls", kind.replace("_", " "), stats.mean(values), verdict)
