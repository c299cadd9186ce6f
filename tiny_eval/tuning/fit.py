"""Fit a taste to judged pairs, and keep it only if it predicts pairs that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np

from tiny_eval.comparison.statistics import wilson_interval
from tiny_eval.model.manifest import Calibration
from tiny_eval.model.session import Array
from tiny_eval.model.taste import Taste
from tiny_eval.tuning.bradley_terry import fit_slope, log_loss
from tiny_eval.tuning.candidates import Candidates
from tiny_eval.tuning.pairs import Folds, JudgedClips, Pairs, choose_folds

# Natural logs of how much likelier a taste must make the votes. Random votes reach each about one time in a hundred.
_MIN_MARGINAL_EVIDENCE = 1.2
_MIN_HELD_OUT_EVIDENCE = 2.0
_DECISIVE_EVIDENCE = 3.0  # with this much, few votes need not predict other prompts better, only not clearly worse
_MIN_SLOPE_FACTOR = 0.1  # a slope of 0 would make every pair a tie
# Sound is broken at the level of dead air, and intact this share of the way from there to the median score. The low
# percentiles of the score would not do, since they are takes that miss their prompt.
_INTACT_SHARE = 0.4
_SOUND_PERCENTILES = (3, 8)  # of the judged clips, in place of those two where the bundle has none
_BROKEN_FLAWS = 0.5
_BROKEN_SILENCE = 2.0


@dataclass(frozen=True)
class Accuracy:
    value: float
    low: float  # 95%
    high: float


@dataclass(frozen=True)
class Fit:
    taste: Taste | None  # None if the pairs show no gain
    calibration: Calibration
    held_out_by: str
    decided: int  # pairs that are not ties, on which the accuracies are measured
    before: Accuracy
    after: Accuracy  # of the correction, whether or not it is kept


def fit_taste(clips: JudgedClips, pairs: Pairs, calibration: Calibration, earlier: Taste | None = None) -> Fit:
    """`calibration` and `earlier` are those of the bundle being tuned. At least one pair must not be a tie."""
    start = earlier or _neutral_taste(clips, calibration)
    candidates = Candidates(clips, pairs, calibration.slope, start, is_tuned=earlier is not None)
    folds = choose_folds(pairs, clips.files, clips.topics)
    learned, held_out = zip(*folds.splits(pairs), strict=True)
    *by_fold, on_all = candidates.fit(np.array([*learned, np.ones(len(pairs), bool)]))
    fits = list(zip(held_out, by_fold, strict=True))
    fold_losses = [candidates.losses(coefficients, tested) for tested, coefficients in fits]
    losses, score_gaps, weights = np.sum(fold_losses, axis=0), pairs.gaps(clips.scores), candidates.weights

    # Only the other folds weigh the candidates for a fold, or the best of many would flatter the figure.
    tuned_gaps = np.zeros(len(pairs))
    for (tested, coefficients), own_losses in zip(fits, fold_losses, strict=True):
        taste = candidates.average(coefficients, losses - own_losses)
        scores = clips.scores_with(taste, np.concatenate([pairs.first[tested], pairs.second[tested]]))
        tuned_gaps[tested] = pairs.gaps(scores)[tested]
    before, after = (_accuracy(gaps, pairs, folds) for gaps in (score_gaps, tuned_gaps))
    unchanged = Fit(None, calibration, folds.by, int((pairs.outcome != 0.5).sum()), before, after)
    carries_over = after.value > before.value
    if not (carries_over or (pairs.are_few_votes and after.high > before.value)):
        return unchanged

    # The marginal likelihood finds a taste in fewer votes than held-out folds do, but also rewards learning the files.
    if pairs.are_few_votes:
        likelihoods = candidates.log_marginal_likelihoods(on_all)
        needed = _MIN_MARGINAL_EVIDENCE if carries_over else _DECISIVE_EVIDENCE
    else:
        likelihoods, needed = -losses, _MIN_HELD_OUT_EVIDENCE
    # The rival is the bundle at its best slope: against random votes, merely being less sure would count as a gain.
    rival = -weights @ log_loss(fit_slope(score_gaps, pairs.outcome, weights) * score_gaps, pairs.outcome)
    if np.logaddexp.reduce(likelihoods + candidates.log_priors) - rival < needed:
        return unchanged

    taste = candidates.average(on_all, losses)
    scores = clips.scores_with(taste, np.arange(len(clips.scores)))
    refitted = replace(
        calibration,
        slope=max(_MIN_SLOPE_FACTOR * calibration.slope, fit_slope(tuned_gaps, pairs.outcome, weights)),
        method=f"fitted to {len(pairs):,} held-out pairs by `tiny-eval tune`",
        percentiles=_moved(calibration.percentiles, clips.scores, scores),
    )
    return replace(unchanged, taste=taste, calibration=refitted)


def _neutral_taste(clips: JudgedClips, calibration: Calibration) -> Taste:
    """One that changes no score. For a bundle without reference clips, the judged clips say what is broken."""
    if calibration.dead_air is not None and "50" in calibration.percentiles:
        broken = calibration.musicality_weight * calibration.dead_air
        intact = broken + _INTACT_SHARE * (calibration.percentiles["50"] - broken)
    else:
        broken, intact = np.percentile([parts.sound for parts in clips.parts], _SOUND_PERCENTILES).tolist()
    zeros = [0.0] * clips.embeddings.shape[1]
    return Taste(zeros, 0.0, 0.0, 0.0, 0.0, broken, max(intact, broken + 1e-3), _BROKEN_FLAWS, _BROKEN_SILENCE)


def _moved(percentiles: dict[str, float], before: Array, after: Array) -> dict[str, float]:
    """Each moves so that as many of the judged clips lie below it as before."""
    before, after = np.sort(before), np.sort(after)
    return {name: round(at + float(np.interp(at, before, after - before)), 3) for name, at in percentiles.items()}


def _accuracy(gaps: Array, pairs: Pairs, folds: Folds) -> Accuracy:
    """Equal scores earn half. Pairs that share a prompt or a file err together, which widens the interval."""
    decided = pairs.outcome != 0.5
    credit = ((1 + np.sign(gaps * (pairs.outcome - 0.5))) / 2)[decided]
    first, second = folds.units[pairs.first[decided]], folds.units[pairs.second[decided]]
    share = float(credit.mean())
    errors, in_two = credit - share, first != second
    by_unit = np.bincount(np.concatenate([first, second[in_two]]), np.concatenate([errors, errors[in_two]]))
    # The cluster-robust variance of the sum. A pair that lies in two units would otherwise count twice.
    variance = np.square(by_unit).sum() - np.square(errors[in_two]).sum()
    design_effect = max(1.0, variance / (len(credit) * share * (1 - share))) if 0 < share < 1 else 1.0
    return Accuracy(share, *wilson_interval(share, len(credit) / design_effect))
