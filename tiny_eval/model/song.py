"""Turn the song-level head's output into named flaws."""

from collections.abc import Mapping

import numpy as np

from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.session import Runnable
from tiny_eval.results import Flaw

FLAW_KINDS = ("repetition", "collage", "level_jump", "glitch")
SHORTEST_SONG_SECONDS = 20  # in less, a window's own musicality hears what there is to hear
REPEATING_GENRES = ("genre/techno", "genre/house", "genre/ambient")
_ELECTRONIC_SHARE = 0.6  # the model often knows that dance music is electronic, but not which kind
_REPEATING_STYLE = (0.5, 0.7)  # over this range of their summed probability, a clip comes to count as one of them
_MOST_WINDOWS = 24  # the longest songs that the head trained on. A longer clip is judged in equal parts
_LEAST_CHARGE = 0.005


def may_repeat(genres: Mapping[str, float]) -> float:
    """From 0 to 1: how sure it is that music with these genre probabilities is meant to repeat."""
    low, high = _REPEATING_STYLE
    total = sum(genres.get(tag, 0) for tag in REPEATING_GENRES) + _ELECTRONIC_SHARE * genres.get("genre/electronic", 0)
    return min(max((total - low) / (high - low), 0), 1)


def _judge(head: Runnable, encoding: Encoding, part: slice, repeating_style: float) -> list[Flaw]:
    """One for each kind, charged or not."""
    inputs = encoding.head_inputs(part) | {"may_repeat": np.array([repeating_style], np.float32)}
    found, origin = head.run(inputs)["flaws"].tolist(), encoding.spans[part.start][0]
    return [
        Flaw(kind, origin + start, origin + end, charge)
        for kind, (charge, start, end) in zip(FLAW_KINDS, found, strict=True)
    ]


def find_flaws(head: Runnable, encoding: Encoding, repeating_style: float, asked_to_repeat: bool) -> tuple[Flaw, ...]:
    """`repeating_style` is from `may_repeat`. The higher it is, the plainer a repetition must be to be charged."""
    windows = len(encoding.frames)
    count = -(-windows // _MOST_WINDOWS)
    parts = (slice(index * windows // count, (index + 1) * windows // count) for index in range(count))
    by_kind = zip(*(_judge(head, encoding, part, repeating_style) for part in parts), strict=True)
    worst = (max(flaws, key=lambda flaw: flaw.charge) for flaws in by_kind)
    return tuple(f for f in worst if f.charge >= _LEAST_CHARGE and not (asked_to_repeat and f.kind == "repetition"))
