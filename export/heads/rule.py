"""Fit the charge for missing the prompt."""

from collections.abc import Iterator
from itertools import groupby, product

import numpy as np
from numpy.random import Generator

from tiny_eval.export.heads.dataset import Track
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.model.manifest import MissCharge
from tiny_eval.model.session import Array

# A steeper charge would let damage pay, since damage moves alignment a little in either direction.
_THRESHOLDS, _SLOPES = np.arange(0.5, 2.01, 0.125), np.arange(0.5, 2.51, 0.25)
# Teachers rate metal and ambient up to three deviations below pop, and a miss must cost more than that.
_LARGEST_CHARGE = 6.0
_RIVALS = 20  # other prompts' clips that meet each prompt
_PAIRS = 20_000
_SOUND_WEIGHT = 0.3  # of ordering takes that both fit by musicality, beside making a miss lose


def _by_source(tracks: list[Track]) -> Iterator[list[Track]]:
    def source(item: Track) -> str:
        return str(item.recording.fields.get("source"))

    return (list(group) for _, group in groupby(sorted(tracks, key=source), key=source))


def _alignments(bundle: Bundle, tracks: list[Track], rng: Generator) -> Array:
    """[pairs, 2]: under one prompt, the alignment of its own clip and of another prompt's from the same source."""
    pairs = []
    for group in _by_source(tracks):
        for own in group:
            context = Context(own.recording.prompt)
            rivals = [group[i] for i in rng.permutation(len(group)) if group[i].recording.prompt != context.prompt]
            first, *others = (bundle.score_encoding(t.encoding, context).alignment for t in (own, *rivals[:_RIVALS]))
            pairs += [(first, other) for other in others]
    return np.array(pairs).reshape(-1, 2)


def fit_miss_charge(bundle: Bundle, unseen: list[Track], generated: list[Track], seed: int) -> MissCharge | None:
    """`unseen` are prompted clips that the text encoder never met: on the others, alignment looks better than it is.

    Their alignments are paired at random with the gaps in musicality between `generated` clips of one source.
    """
    rng = np.random.default_rng(seed)
    if not len(alignments := _alignments(bundle, unseen, rng)):
        return None
    sounds = [[bundle.run_head(item.encoding)["scores"][0] for item in group] for group in _by_source(generated)]
    sizes = np.array([len(group) for group in sounds])
    gaps = np.array(
        [np.subtract(*rng.choice(sounds[i], 2)) for i in rng.choice(len(sounds), _PAIRS, p=sizes / sizes.sum())]
    )
    own, other = alignments[rng.integers(len(alignments), size=_PAIRS)].T
    # Two takes both fit when each is as near to the prompt as a clip made for it usually is.
    fitting = rng.choice(alignments[alignments[:, 0] >= np.median(alignments[:, 0]), 0], (2, _PAIRS))
    grid, weight = np.linspace(-8, 8, 321), bundle.manifest.calibration.alignment_weight

    def merit(charge: MissCharge) -> float:
        worth = weight * grid - [charge(alignment) for alignment in grid]
        own_fit, other_fit, first_fit, second_fit = (np.interp(a, grid, worth) for a in (own, other, *fitting))
        misses_lose = np.mean(gaps + own_fit - other_fit > 0)
        return float(misses_lose + _SOUND_WEIGHT * np.mean((gaps + first_fit - second_fit) * gaps >= 0))

    charges = (MissCharge(float(t), float(s), most=_LARGEST_CHARGE) for t, s in product(_THRESHOLDS, _SLOPES))
    return max(charges, key=merit)
