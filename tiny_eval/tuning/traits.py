"""What listeners' tastes are most often about: a genre, an instrument, a mood, vocals, or the tone.

Sixty votes cannot place a direction among hundreds, but they can choose among a few dozen. Each trait is replaced by
the linear function of the embedding that follows it best, so that a taste stays linear and costs a score nothing more.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tiny_eval.audio.mel import band_edges
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.session import Array
from tiny_eval.tuning.bradley_terry import sigmoid

_SLOPES = np.array([-6, -2.5, -1, 1, 2.5, 6], np.float32)  # logits for a standard deviation of a trait
_STEEPEST = 1.5  # steeper slopes only tell a decisive voter from a wavering one; scores need not spread so far
_SLIPS = 0.08  # the share of votes that go against the voter's own taste, however clear the difference
_RIDGE = 0.03  # for features whose mean squared length is 1
_SUREST = 1e-4
_TONE_BANDS = 16


class Traits(NamedTuple):
    values: Array  # [clips, traits]: the logit of each tag, then the log of the spectral centroid
    priors: Array  # [traits], which sum to 1
    tones: Array  # [clips, bands]: the mean log-mel in broad bands


class TraitMeter:
    """For a student. Is given the clips one by one."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, facets = bundle, [tag.split("/")[0] for tag in bundle.manifest.tags]
        self._kept = [index for index, facet in enumerate(facets) if facet != "bpm"]  # no taste is for one bin of tempo
        self._facets = [*(facets[index] for index in self._kept), "tone"]
        self._tags: list[Array] = []
        self._spectra: list[Array] = []

    def add(self, encoding: Encoding) -> None:
        self._tags.append(self._bundle.run_head(encoding)["tags"][self._kept])
        self._spectra.append(encoding.weights @ np.array(encoding.spectra) / encoding.weights.sum())

    def traits(self) -> Traits | None:
        """A trait is less likely where its facet has many: one genre of two dozen, than vocals or brightness."""
        if not self._tags:
            return None
        front_end, spectra, sizes = self._bundle.manifest.front_end, np.array(self._spectra), Counter(self._facets)
        chances, hertz = np.clip(self._tags, _SUREST, 1 - _SUREST), band_edges(front_end)[1:-1]
        amplitudes = 10 ** (spectra * front_end.deviation_db / 20) * np.sqrt(np.gradient(hertz))
        values = np.column_stack([np.log(chances / (1 - chances)), np.log(amplitudes @ hertz / amplitudes.sum(axis=1))])
        tones = np.column_stack([bands.mean(axis=1) for bands in np.array_split(spectra, _TONE_BANDS, axis=1)])
        priors = np.array([sizes[facet] for facet in self._facets]) ** -0.5
        return Traits(values, priors / priors.sum(), tones)


def directions(features: Array, values: Array) -> Array:
    """[width, n]: the linear functions of `features` [clips, width] that follow `values` [clips, n], by ridge."""
    centred = features - features.mean(axis=0)
    gram = centred @ centred.T + _RIDGE * np.eye(len(centred))
    return centred.T @ np.linalg.solve(gram, values - values.mean(axis=0))


class OneTrait:
    """Bradley-Terry on a single trait, averaged over which it is and over its slope."""

    def __init__(
        self, axes: Array, priors: Array, gaps: Array, offsets: Array, outcomes: Array, weights: Array
    ) -> None:
        """`axes` [width, traits] give each trait in standard deviations. `offsets` is [pairs, fits]."""
        self._axes, self._priors = axes, priors[:, None] / len(_SLOPES)
        logits = (offsets[:, :, None, None] + (gaps @ axes)[:, None, :, None] * _SLOPES).astype(np.float32)
        chances, won = _SLIPS + (1 - 2 * _SLIPS) * sigmoid(logits), outcomes[:, None, None, None]
        terms = won * np.log(chances) + (1 - won) * np.log(1 - chances)
        self._log_likelihoods = weights[:, None, None, None] * terms  # [pairs, fits, traits, slopes]

    def fit(self, learned: Array) -> tuple[Array, Array]:
        """Masks [splits, pairs] -> mean coefficients [splits, width, fits], and their log marginal likelihoods."""
        totals = np.tensordot(learned, self._log_likelihoods, 1)
        peaks = totals.max(axis=(2, 3), keepdims=True)
        posterior = np.exp(totals - peaks) * self._priors
        evidence = posterior.sum(axis=(2, 3), keepdims=True)
        slopes = (posterior / evidence) @ np.clip(_SLOPES, -_STEEPEST, _STEEPEST)
        return self._axes @ slopes.mT, (peaks + np.log(evidence))[..., 0, 0]
