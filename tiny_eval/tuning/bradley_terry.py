"""The Bradley-Terry model: the first clip wins with probability sigmoid(the gap between two scores)."""

import numpy as np

from tiny_eval.model.session import Array

_MOST_STEPS = 40
_SETTLED = 0.02  # the largest change of a logit at which the fit stops
_FLAT = 1e-6  # of the largest curvature; below this it is rounding error
_SLOPE_STEPS = 20


def sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2


def log_loss(logits: Array, outcomes: Array) -> Array:
    return np.logaddexp(0, logits) - outcomes * logits


def fit_ridge(gaps: Array, offsets: Array, outcomes: Array, weights: Array, penalties: Array) -> Array:
    """Coefficients [features, fits] that minimise the weighted log loss plus penalty / 2 times their squared length.

    `gaps` is [pairs, features], `offsets` and `weights` are [pairs, fits], and `penalties` [fits]. The loss never
    curves more than at a logit of 0, so one eigendecomposition of that bound serves every step of every fit.
    Momentum shortens the way.
    """
    if len(gaps) < gaps.shape[1]:  # the answer lies in the span of the pairs, which is the smaller problem
        basis, triangle = np.linalg.qr(gaps.T)
        return basis @ fit_ridge(triangle.T, offsets, outcomes, weights, penalties)
    curvatures, axes = np.linalg.eigh(gaps.T @ (gaps * weights.max(axis=1, keepdims=True)) / 4)
    spanned = curvatures > _FLAT * curvatures[-1]  # a few clips span few directions, however many pairs they make
    rotated, step_sizes = gaps @ axes[:, spanned], 1 / (curvatures[spanned, None] + penalties)
    coefficients = ahead = np.zeros_like(step_sizes)
    earlier = np.full_like(offsets, np.inf)
    for step in range(_MOST_STEPS):
        logits = offsets + rotated @ ahead
        if np.abs(logits - earlier).max(initial=0) < _SETTLED:
            break
        gradient = rotated.T @ (weights * (sigmoid(logits) - outcomes[:, None])) + penalties * ahead
        moved = ahead - step_sizes * gradient
        coefficients, ahead, earlier = moved, moved + min(step / (step + 3), 0.6) * (moved - coefficients), logits
    return axes[:, spanned] @ coefficients


def log_marginal_likelihood(
    gaps: Array, logits: Array, outcomes: Array, weights: Array, coefficients: Array, penalty: float
) -> float:
    """Of one fit of `fit_ridge`, by Laplace's approximation. The penalty is a normal prior."""
    chances = sigmoid(logits)
    scaled = gaps * np.sqrt(weights * chances * (1 - chances) / penalty)[:, None]
    gram = scaled @ scaled.T if len(gaps) < gaps.shape[1] else scaled.T @ scaled  # both have the same determinant below
    complexity = penalty * coefficients @ coefficients + np.linalg.slogdet(np.eye(len(gram)) + gram)[1]
    return -float(weights @ log_loss(logits, outcomes) + complexity / 2)


def fit_slope(gaps: Array, outcomes: Array, weights: Array) -> float:
    """The factor, 0 or more, that turns gaps into the best logits. A made-up tie at a typical gap keeps it finite."""
    gaps = np.append(gaps, np.abs(gaps).mean())
    outcomes, weights, slope = np.append(outcomes, 0.5), np.append(weights, 1), 0.0
    for _ in range(_SLOPE_STEPS):  # Newton's method, which from 0 never overshoots
        chances = sigmoid(slope * gaps)
        curvature = weights @ (chances * (1 - chances) * gaps**2)
        slope = max(0.0, slope + float(weights @ ((outcomes - chances) * gaps) / (curvature + 1e-12)))
    return slope
