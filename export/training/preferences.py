"""The stage that learns from the votes and ratings in the data, and fits the probability to them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tiny_eval.bench.datasets.examples import TIE
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.data.dataset import Recording, TrainingData
from tiny_eval.export.training import calibration, finetune
from tiny_eval.export.training.finetune import FineTuner, Judgement, Query
from tiny_eval.export.training.run import Schedule, TrainingRun, reference_sample
from tiny_eval.io.terminal import say, track
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.manifest import Calibration
from tiny_eval.model.session import Array

SCHEDULE = Schedule(epochs=4, fewest_steps=60, most_steps=10_000)
_TEACHER = "the votes and ratings in the data"
_VOTE_VALUES = {"A": 1.0, "B": 0.0, TIE: 0.5}


def _comparisons(held_out: list[Judgement]) -> list[Judgement]:
    """Pairs with a winner. Ratings on one scale are compared two by two."""
    rated = [judgement for judgement in held_out if len(judgement.queries) == 1]
    pairs = [judgement for judgement in held_out if len(judgement.queries) == 2 and judgement.value != 0.5]
    pairs += [
        Judgement(a.queries + b.queries, a.weights, float(a.value > b.value))
        for a, b in pairwise(sorted(rated, key=lambda judgement: judgement.scale))
        if a.scale == b.scale and a.value != b.value
    ]
    return [pair for pair in pairs if pair.weights[0]] or pairs  # the probability is about overall preference


def _gaps(bundle: Bundle, pairs: list[Judgement], asked: Mapping[Query, Recording]) -> tuple[Array, Array]:
    """The gaps between the runtime's scores, and whether the first side won."""
    scores = calibration.runtime_scores(bundle, [asked[query] for pair in pairs for query in pair.queries])
    sides = zip(pairs, scores[0::2], scores[1::2], strict=True)
    gaps, won = np.array([(a.score - b.score, pair.value) for pair, a, b in sides if a and b]).reshape(-1, 2).T
    return gaps, won


def _agreement(gaps: Array, won: Array) -> float:
    return float(np.mean((gaps >= 0) == won))


def train_on_preferences(run: TrainingRun) -> None:
    """Does nothing when the rows carry no votes or ratings."""
    found, asked = judgements(run.data, run.manifest.calibration, run.windows)
    training, held_out = ([judgement for judgement, _ in part] for part in run.data.split(found, lambda pair: pair[1]))
    if not training:
        return
    pairs, untrained = _comparisons(held_out), run.parts.as_bundle()
    # The heads that the finished bundle will have lie in the folder of the student that this one started from.
    before = _gaps(replace(untrained, folder=run.job.start or untrained.folder), pairs, asked)
    steps = SCHEDULE.steps(len(training), run.job)
    tuner = FineTuner(run.student, run.windows, finetune.FROM_PEOPLE)
    finetune.fit_judgements(tuner, training, steps, run.checkpoint("preferences", steps))
    sample = reference_sample(list(dict.fromkeys(query for judgement in training for query in judgement.queries)))
    run.reference = [asked[query] for query in sample]
    limited = calibration.with_limits(run.manifest.calibration, tuner.scores(sample))
    run.findings.append(f"{len(training):,} votes and ratings from the data, trained on for {steps:,} steps.")

    def fit_slope(bundle: Bundle) -> Calibration:
        gaps, won = _gaps(bundle, pairs, asked)
        run.findings.append(
            f"Agreement with {len(won)} held-out comparisons from the data: "
            f"{_agreement(gaps, won):.3f} (before that stage, in float: {_agreement(*before):.3f})."
        )
        return calibration.fitted_calibration(bundle.manifest.calibration, gaps, won)

    run.fit_slope = fit_slope if len(before[0]) else None
    run.manifest = replace(
        run.manifest, calibration=limited, teachers=list(dict.fromkeys([*run.manifest.teachers, _TEACHER]))
    )


def judgements(
    data: TrainingData, calibration: Calibration, windows: Callable[[Clip], tuple[int, ...]]
) -> tuple[list[tuple[Judgement, str]], dict[Query, Recording]]:
    """Each with its group, and what each of their queries was made from."""
    weights = {"musicality": (1.0, 0.0), "alignment": (0.0, 1.0)}
    weights["preference"] = calibration.musicality_weight, calibration.alignment_weight
    labelled = [row for row in data.rows if row.example.votes or row.example.ratings]
    found, asked = [], {}
    for example, request, group in track(labelled, "Reading the judged audio", len(labelled)):
        try:
            reference = windows(request.reference) if request.reference else ()
            queries = tuple(Query(windows(clip), request.prompt, request.lyrics, reference) for clip in request.clips)
        except TinyEvalError as error:
            say(f"Left out: {error}")
            continue
        if all(query.windows for query in queries):
            for query, clip in zip(queries, request.clips, strict=True):
                asked[query] = Recording(clip, group, request.prompt, request.lyrics, request.reference, request.fields)
            found += [
                (Judgement(queries, weights[task], _VOTE_VALUES[vote]), group) for task, vote in example.votes.items()
            ]
            found += [
                (Judgement(queries, weights[t], rating, f"{example.dataset} {t}"), group)
                for t, rating in example.ratings.items()
            ]
    return found, asked
