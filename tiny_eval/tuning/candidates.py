"""The models of a taste among which the votes choose, and their average."""

from dataclasses import replace
from itertools import product

import numpy as np

from tiny_eval.model.session import Array
from tiny_eval.model.taste import Taste
from tiny_eval.tuning.bradley_terry import fit_ridge, log_loss, log_marginal_likelihood
from tiny_eval.tuning.pairs import JudgedClips, Pairs
from tiny_eval.tuning.traits import OneTrait, directions

# Each with how likely it is before any vote.
_PENALTIES = {3.0: 1.0, 1.0: 1.0, 0.25: 1.0, 0.03: 0.1}  # for features whose mean squared length is 1
_BASE_SHARES = {1.0: 0.15, 0.25: 0.4, 0.02: 1.0}  # of the bundle's own slope: how far the voter goes by its score
_TONE_SHARE = 0.33  # of the features' variance
_SPREAD = 1.5  # the deviation that the judged clips' scores are stretched to, over the base's
_LOW_QUANTILE = 0.02  # of the correction over the judged clips


def _deviation(features: Array) -> float:
    """One scale for all dimensions. Standardising each lifts the faint ones, which costs accuracy on few votes."""
    return float(np.sqrt(features.var(axis=0).sum())) or 1.0


class Candidates:
    """A ridge fit for each share and penalty; then, for few votes, a fit of one trait for each share.

    A candidate's logit is its share of the slope times the gap in score, plus a linear function of the embedding.
    `start` is the taste that they add to.
    """

    def __init__(self, clips: JudgedClips, pairs: Pairs, slope: float, start: Taste, is_tuned: bool) -> None:
        self._embeddings, self._start, self._slope = clips.embeddings, start, slope
        self._start_weights, self._quantiles = np.array(start.weights), np.linspace(0, 1, len(clips.scores))
        self._outcomes, self.weights = pairs.outcome, pairs.weights(clips.files)
        self._base_scores = clips.scores - [parts.taste for parts in clips.parts]
        self._mean_liking = start.offset + float(
            clips.embeddings.mean(axis=0) @ start.weights + start.score_weight * self._base_scores.mean()
        )
        # A tuned bundle's slope says how far its voter goes by it, and a smaller share would drown what it learned.
        shares = {1.0: 1.0} if is_tuned else _BASE_SHARES
        self._shares, self._penalties = np.array(list(product(shares, _PENALTIES))).T
        self._ridges = slice(len(self._penalties))
        priors: Array = np.outer(list(shares.values()), list(_PENALTIES.values()))
        base_logits, traits = slope * pairs.gaps(clips.scores)[:, None], clips.traits if pairs.are_few_votes else None

        self._scale = _deviation(clips.embeddings)
        features, self._to_tones = clips.embeddings / self._scale, np.zeros((clips.embeddings.shape[1], 0))
        if traits:  # the directions that carry the tone become features too, which lowers the penalty on them
            to_tones = directions(features, traits.tones)
            self._to_tones = to_tones * np.sqrt(_TONE_SHARE / (1 - _TONE_SHARE)) / _deviation(features @ to_tones)
            self._scale /= np.sqrt(1 - _TONE_SHARE)
            features = np.hstack([features, features @ self._to_tones]) * np.sqrt(1 - _TONE_SHARE)
        self._gaps, self._one_trait = pairs.gaps(features), None  # [pairs, features]
        if traits:
            axes = directions(features, traits.values)
            axes /= (features @ axes).std(axis=0) + 1e-3
            offsets = base_logits * list(shares)
            self._one_trait = OneTrait(axes, traits.priors, self._gaps, offsets, self._outcomes, self.weights)
            self._shares = np.append(self._shares, list(shares))
            priors = np.append(priors, priors.sum(axis=1))  # one trait is as likely as a taste in everything
        self.log_priors = np.log(priors.ravel() / priors.sum())
        self._offsets = base_logits * self._shares  # [pairs, candidates]

    def fit(self, learned: Array) -> Array:
        """Masks of pairs [splits, pairs] -> coefficients [splits, features, candidates], each from its own pairs."""
        parts = self._gaps, self._offsets[:, self._ridges], self._outcomes, (learned * self.weights).T, self._penalties
        gaps, offsets, outcomes, weights, penalties = (np.asarray(part, np.float32) for part in parts)
        splits, weights = len(learned), np.repeat(weights, len(penalties), axis=1)
        side_by_side = fit_ridge(gaps, np.tile(offsets, splits), outcomes, weights, np.tile(penalties, splits))
        ridges = np.stack(np.hsplit(side_by_side, splits))
        return np.dstack([ridges, self._one_trait.fit(learned)[0]]) if self._one_trait else ridges

    def _logits(self, coefficients: Array, rows: Array | slice) -> Array:
        return self._offsets[rows] + self._gaps[rows] @ coefficients

    def losses(self, coefficients: Array, rows: Array) -> Array:
        """Each candidate's, summed over these pairs."""
        return self.weights[rows] @ log_loss(self._logits(coefficients, rows), self._outcomes[rows, None])

    def log_marginal_likelihoods(self, coefficients: Array) -> Array:
        logits = self._logits(coefficients, slice(None))
        fits = zip(logits.T[self._ridges], coefficients.T[self._ridges], self._penalties, strict=True)
        ridges = [log_marginal_likelihood(self._gaps, own, self._outcomes, self.weights, *fit) for own, *fit in fits]
        return np.append(ridges, self._one_trait.fit(np.ones((1, len(logits))))[1] if self._one_trait else [])

    def average(self, coefficients: Array, losses: Array) -> Taste:
        """Of the candidates, in proportion to how likely each made the held-out pairs."""
        votes = np.exp(self.log_priors + losses.min() - losses)
        votes /= votes.sum()
        direct, of_tones = np.split(coefficients @ votes, [len(self._to_tones)])
        learned = (direct + self._to_tones @ of_tones) / (self._scale * self._slope)
        share = float(np.exp(np.log(self._shares) @ votes))
        # A cautious fit squeezes the scores together, until the bounds and the charges outweigh the taste.
        spread = (self._embeddings @ learned.astype(np.float32) + share * self._base_scores).std() + 1e-9
        stretch = min(max(float(_SPREAD * self._base_scores.std() / spread), 1), 1 / share)
        weights, score_weight = self._start_weights + stretch * learned, self._start.score_weight + stretch * share - 1
        likings = self._embeddings @ weights.astype(np.float32) + score_weight * self._base_scores
        offset = self._mean_liking - float(likings.mean())  # so the judged clips keep their mean score
        ordered = np.sort(likings + offset)  # np.quantile would take longer than all the rest
        low = min(float(np.interp(_LOW_QUANTILE, self._quantiles, ordered)), self._start.low)
        high = max(float(ordered[-1]), self._start.high)
        return replace(
            self._start, weights=weights.tolist(), score_weight=score_weight, offset=offset, low=low, high=high
        )
