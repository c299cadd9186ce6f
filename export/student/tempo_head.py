"""The tempo head: says how likely each of the tempi that fit a clip's onsets is to be the one that people count."""

import math

from torch import Tensor, nn

from tiny_eval.export.student.ensemble import joined_weights
from tiny_eval.model.tempo import CENTRE_BPM, FEATURES

_HIDDEN = 64
# On sounds unlike its training data it may double a dance beat. So once it is trained, a tempo loses this many logits
# for each octave that it lies above 165 beats a minute.
_HASTE_COST, _HASTY_OCTAVES = 12.0, math.log2(165 / CENTRE_BPM)
_OCTAVES = slice(-4, -3)  # among the features


class TempoHead(nn.Module):
    def __init__(self, hidden: int = _HIDDEN) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, hidden), nn.ReLU(), nn.Linear(hidden, 1, bias=False))

    @classmethod
    def mean(cls, heads: list["TempoHead"]) -> "TempoHead":
        """One wider network that gives the mean of their logits."""
        joined = cls(len(heads) * _HIDDEN)
        joined.load_state_dict(joined_weights(heads, "layers.0", "layers.2"))
        return joined

    def forward(self, candidates: Tensor) -> Tensor:
        """[..., candidates, FEATURES] -> what to add to their prior logits, [..., candidates, 1]."""
        logits = self.layers(candidates)
        if self.training:
            return logits
        return logits - _HASTE_COST * (candidates[..., _OCTAVES] - _HASTY_OCTAVES).relu()
