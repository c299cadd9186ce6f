"""The fit, on embeddings whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from tiny_eval.model.manifest import Calibration
from tiny_eval.model.taste import Taste
from tiny_eval.results import ScoreParts
from tiny_eval.tuning.bradley_terry import fit_ridge, fit_slope, log_loss, log_marginal_likelihood
from tiny_eval.tuning.fit import fit_taste
from tiny_eval.tuning.pairs import JudgedClips, Pairs, choose_folds, from_ratings
from tiny_eval.tuning.traits import Traits

CALIBRATION = Calibration(1, 0.2, 1.3, "", dead_air=-3.5, percentiles={"1": -4.0, "10": -2.0, "50": 0.0, "90": 1.0})


def clips_of(count, seed):
    """As in real embeddings, a few directions hold most of the variance."""
    rng = np.random.default_rng(seed)
    embeddings, scores = rng.normal(size=(count, 24)) / np.arange(1, 25), rng.normal(0, 0.7, count)
    parts = [ScoreParts(sound=score) for score in scores]
    return JudgedClips(embeddings.astype(np.float32), scores, parts, np.arange(count), [n // 2 for n in range(count)])


def votes_of(liking, seed=0, flipped=0.1):
    """One on each prompt's two clips."""
    first = np.arange(0, len(liking), 2)
    is_flipped = np.random.default_rng(seed).random(len(first)) < flipped
    return Pairs(first, first + 1, ((liking[first] > liking[first + 1]) ^ is_flipped).astype(float))


def accuracy(taste, liking_of):
    clips = clips_of(2000, 99)
    votes = votes_of(liking_of(clips.embeddings), flipped=0)
    return ((votes.gaps(clips.scores_with(taste, clips.files)) > 0) == votes.outcome).mean()


@pytest.mark.lowest
@pytest.mark.parametrize("count", [8, 200])
def test_the_ridge_fit_is_scipys(count):
    rng = np.random.default_rng(0)
    gaps, offsets, weights = rng.normal(0, 0.4, (count, 12)), rng.normal(size=(count, 1)), rng.random(count)
    outcomes = rng.integers(3, size=count) / 2
    loss = lambda w: weights @ log_loss(offsets[:, 0] + gaps @ w, outcomes) + w @ w / 4  # noqa: E731
    found = fit_ridge(gaps, offsets, outcomes, weights[:, None], np.array([0.5]))[:, 0]
    assert found == pytest.approx(optimize.minimize(loss, np.zeros(12)).x, abs=0.02)


def test_the_slope_and_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    gaps, ones = rng.normal(size=5000), np.ones(5000)
    outcomes = (rng.random(5000) < special.expit(1.7 * gaps)).astype(float)
    assert fit_slope(gaps, outcomes, ones) == pytest.approx(1.7, abs=0.1)
    assert fit_slope(gaps, 1 - outcomes, ones) == 0
    assert fit_slope(gaps[:9], (gaps[:9] > 0) * 1.0, ones[:9]) < 10
    gaps, outcomes, ones = gaps[:60, None], outcomes[:60], ones[:60]
    best, grid = fit_ridge(gaps, 0 * gaps, outcomes, ones[:, None], np.ones(1))[:, 0], np.linspace(-8, 8, 1601)
    integral = special.logsumexp(
        -ones @ log_loss(gaps * grid, outcomes[:, None]) - grid**2 / 2, b=0.01 / np.sqrt(2 * np.pi)
    )
    assert log_marginal_likelihood(gaps, gaps @ best, outcomes, ones, best, 1) == pytest.approx(integral, abs=0.05)


def test_sixty_votes_teach_a_taste_and_keep_the_scale():
    clips = clips_of(120, 0)
    fit = fit_taste(clips, votes_of(clips.embeddings[:, 0]), CALIBRATION)
    scores = clips.scores_with(fit.taste, clips.files)
    assert accuracy(fit.taste, lambda embeddings: embeddings[:, 0]) > 0.8
    assert fit.before.value < fit.after.low < fit.after.value < fit.after.high
    assert abs(scores.mean() - clips.scores.mean()) < 0.1
    assert scores.std() < 2
    assert (scores < fit.calibration.percentiles["90"]).sum() == (clips.scores < 1).sum()


def test_a_taste_for_a_named_trait_is_learned_from_fewer_votes():
    """The trait is faint in the embedding, so a ridge alone looks elsewhere first."""
    clips = clips_of(120, 0)
    votes, traits = (
        votes_of(clips.embeddings[:, 15]),
        Traits(clips.embeddings[:, 4:], np.full(20, 0.05), clips.embeddings[:, :2]),
    )
    without, with_traits = (fit_taste(replace(clips, traits=given), votes, CALIBRATION) for given in (None, traits))
    assert accuracy(with_traits.taste, lambda embeddings: embeddings[:, 15]) > 0.85
    assert without.taste is None or accuracy(without.taste, lambda embeddings: embeddings[:, 15]) < 0.7


def test_votes_that_agree_order_their_own_takes_even_if_they_say_nothing_of_others():
    clips, (first, second) = replace(clips_of(12, 1), embeddings=np.eye(12, dtype=np.float32)), np.triu_indices(12, 1)
    pairs = Pairs(first, second, np.ones(len(first)))
    fit = fit_taste(replace(clips, topics=[None] * 12), pairs, CALIBRATION)
    assert fit.after.value <= fit.before.value
    assert (pairs.gaps(clips.scores_with(fit.taste, clips.files)) > 0).mean() > 0.85


def test_many_votes_on_a_dozen_takes_put_them_in_order():
    clips, (first, second) = replace(clips_of(12, 0), topics=["one prompt"] * 12), np.triu_indices(12, 1)
    liking = clips.embeddings[:, :3].sum(axis=1)
    pairs = Pairs(first, second, (liking[first] > liking[second]).astype(float))
    fit = fit_taste(clips, pairs, CALIBRATION)
    assert fit.held_out_by == "file"
    assert ((pairs.gaps(clips.scores_with(fit.taste, clips.files)) > 0) == pairs.outcome).mean() > 0.9


def test_the_probability_is_calibrated_on_a_hundred_thousand_votes():
    clips, rng = clips_of(3000, 0), np.random.default_rng(0)
    first, second = rng.integers(3000, size=(2, 100_000))
    chances = special.expit(
        0.5 * (clips.scores[first] - clips.scores[second]) + clips.embeddings[first, 0] - clips.embeddings[second, 0]
    )
    pairs = Pairs(first, second, (rng.random(len(first)) < chances).astype(float))
    fit = fit_taste(clips, pairs, CALIBRATION)
    predicted = special.expit(fit.calibration.slope * pairs.gaps(clips.scores_with(fit.taste, clips.files)))
    assert np.abs(special.expit(CALIBRATION.slope * pairs.gaps(clips.scores)) - chances).mean() > 0.2
    assert np.abs(predicted - chances).mean() < 0.03


def test_random_votes_and_ratings_seldom_change_anything():
    kept, figures = 0, []
    for seed in range(25):
        clips, rng = clips_of(120, seed), np.random.default_rng(100 + seed)
        rated = from_ratings(clips.files, rng.random(120), clips.files // 8)
        for pairs in (votes_of(clips.scores, 100 + seed, flipped=0.5), rated):
            fit = fit_taste(clips, pairs, CALIBRATION)
            kept += fit.taste is not None or fit.calibration != CALIBRATION
            figures.append(fit.after.value)
    assert kept <= 1
    assert np.mean(figures) == pytest.approx(0.5, abs=0.03)


def test_tuning_again_keeps_the_first_taste():
    clips = clips_of(400, 0)
    first = fit_taste(clips, votes_of(clips.embeddings[:, 1]), CALIBRATION)
    clips = clips_of(400, 1)
    clips.embeddings[:, 1] = 0  # so the later votes say nothing of it
    scores = clips.scores_with(first.taste, clips.files)
    parts = [replace(part, taste=score - part.sound) for part, score in zip(clips.parts, scores, strict=True)]
    second = fit_taste(
        replace(clips, scores=scores, parts=parts), votes_of(clips.embeddings[:, 0]), first.calibration, first.taste
    )
    assert second.taste.weights[1] == pytest.approx(first.taste.weights[1])
    assert accuracy(second.taste, lambda embeddings: embeddings[:, 0] + embeddings[:, 1]) > 0.85


@given(
    st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40), st.sampled_from([1, 3, 30])
)
def test_each_pair_is_tested_once_on_files_that_were_not_learned_from(sides, per_prompt):
    files, pairs = np.arange(30) % 25, Pairs(*np.array(sides).T, np.ones(len(sides)))
    splits = list(choose_folds(pairs, files, [n // per_prompt for n in range(30)]).splits(pairs))
    assert (sum(tested for _, tested in splits) == 1).all()
    for learned, tested in splits:
        assert not set(files[np.array(sides)[learned]].flat) & set(files[np.array(sides)[tested]].flat)


def test_ratings_are_compared_only_on_their_own_scale():
    pairs = from_ratings(np.arange(10, 15), np.array([1, 2, 2, 50, 40.0]), np.array([0, 0, 0, 1, 1]))
    winners, losers = np.where(pairs.outcome, [pairs.first, pairs.second], [pairs.second, pairs.first])
    assert sorted(zip(winners, losers, strict=True)) == [(11, 10), (12, 10), (13, 14)]


PARTS = st.builds(ScoreParts, st.floats(-8, 2), st.floats(-2, 1), st.floats(-2, 0), st.floats(-4, 0))


@given(
    st.tuples(*[st.floats(-99, 99)] * 2),
    PARTS,
    PARTS,
    st.sampled_from([{"sound": -4}, {"flaws": -0.5}, {"silence": -2}]),
)
def test_no_taste_lifts_a_broken_clip_past_one_that_beat_it(likings, other, parts, fault):
    taste = Taste([1.0], -0.9, 0, -2, 2, -4, -1, 0.5, 2)
    corrections = [
        taste.correction(np.array([liking]), sum(vars(clip).values()), clip)
        for liking, clip in zip(likings, (replace(parts, **fault), other), strict=True)
    ]
    assert corrections[0] == pytest.approx(-2)
    assert -2 - 1e-9 <= corrections[1] <= 2
