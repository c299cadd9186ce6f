"""Fit two probes for each task on synthesised stimuli, and let them answer MUSE's trials."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.windows import load_mono
from tiny_eval.bench import findings
from tiny_eval.bench.muse.features import FRONT_END_FEATURES, Sound, embedding_features
from tiny_eval.bench.muse.stimuli import MAKERS
from tiny_eval.bench.muse.trials import Trial, read_trials
from tiny_eval.bench.plots import MUTED, OURS, PEERS, tidy
from tiny_eval.bench.signals.rooms import other_studio
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.atomic import atomic
from tiny_eval.io.terminal import print_table, say, track
from tiny_eval.model.bundle import Bundle

_SOURCES = ("embeddings", "front_end")
_COLUMNS = (
    "task",
    "n",
    "accuracy",
    "rests_on",
    "missing",
    "chance",
    *(f"{kind}_{s}" for kind in ("accuracy", "synthetic") for s in _SOURCES),
)
# In percent, as the MUSE paper reports them, for these three in turn.
_PUBLISHED_MARKERS = {"Expert musicians": "*", "Gemini 2.5 Pro": "D", "Audio Flamingo 3": "v"}
_PUBLISHED = {
    "instrumentID": (98.3, 98.3, np.nan),
    "contourID": (95.0, 96.7, 25.0),
    "oddballs": (np.nan, 100, 50.0),
    "rhythm_matching": (np.nan, 96.7, 50.0),
    "transposition": (100, 81.4, 50.0),
    "chord_quality": (np.nan, np.nan, np.nan),
    "syncopation": (np.nan, 69.5, 50.0),
    "key_modulation": (91.7, 88.3, np.nan),
    "chord_progression_matching": (85.0, 66.7, 50.0),
    "meter_identification": (73.3, 46.7, np.nan),
}


def _features(bundle: Bundle, task: str, sounds: Sequence[Sound]) -> dict[str, Sequence[float]]:
    return {"embeddings": embedding_features(bundle, task, sounds), "front_end": FRONT_END_FEATURES[task](*sounds)}


def _sounds(checkout: Path, trial: Trial) -> list[Sound] | None:
    """None where the audio is missing, as it is when only a Git LFS pointer stands in for it."""
    try:
        clips = [load_mono(Clip(checkout / name), FrontEnd(max_seconds=60)) for name in trial.audio]
    except TinyEvalError:
        return None
    return [Sound(samples) for samples in clips] if all(np.abs(samples).max() > 1e-3 for samples in clips) else None


def _task_row(bundle: Bundle, task: str, checkout: Path, trials: Sequence[Trial], count: int) -> dict[str, Any]:
    choices, make = MAKERS[task]
    answers, fitted, made = np.resize(choices, count), count * 3 // 4, []
    for seed, answer in enumerate(answers):
        clips = make(answer, rng := np.random.default_rng(seed))
        # On the sound that they were fitted on, both probes are often perfect, and nothing would tell them apart.
        heard_as = map(other_studio(rng), clips) if seed >= fitted else clips
        made.append(_features(bundle, task, list(map(Sound, heard_as))))
    heard = [
        (trial.answer, _features(bundle, task, sounds)) for trial in trials if (sounds := _sounds(checkout, trial))
    ]
    row: dict[str, Any] = {
        "task": task,
        "n": len(heard),
        "missing": len(trials) - len(heard),
        "chance": round(1 / len(choices), 4),
    }
    for source in _SOURCES:
        inputs = np.array([features[source] for features in made])
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=min(1, 10 / inputs.shape[1]), max_iter=1000))
        probe.fit(inputs[:fitted], answers[:fitted])
        row[f"synthetic_{source}"] = float(probe.score(inputs[fitted:], answers[fitted:]))
        real = [features[source] for _, features in heard]
        row[f"accuracy_{source}"] = float(probe.score(real, [answer for answer, _ in heard])) if heard else None
    # Chosen on the synthetic stimuli alone. A tie goes to the embeddings, which say something about the model.
    rests_on = max(_SOURCES, key=lambda source: row[f"synthetic_{source}"])
    return row | {"rests_on": rests_on, "accuracy": row[f"accuracy_{rests_on}"]}


def _chart(rows: Sequence[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    for offset, source, colour in ((-0.19, "embeddings", OURS), (0.19, "front_end", "#a9c9d8")):
        axes.barh(
            places + offset,
            [row[f"accuracy_{source}"] or 0 for row in rows],
            0.36,
            color=colour,
            label=f"tiny-eval, {source.replace('_', ' ')}",
        )
    axes.vlines([row["chance"] for row in rows], places - 0.45, places + 0.45, "black", label="Chance")
    for index, (name, marker) in enumerate(_PUBLISHED_MARKERS.items()):
        values = [_PUBLISHED[row["task"]][index] / 100 for row in rows]
        axes.plot(
            values,
            places,
            marker,
            color=PEERS if marker == "*" else MUTED,
            markerfacecolor="white",
            label=f"{name} (published)",
        )
    axes.set_yticks(places, [f"{row['task']} ({row['n']} of {row['n'] + row['missing']} trials)" for row in rows])
    axes.set(xlim=(0, 1.03), xlabel="Accuracy", title="MUSE")
    axes.invert_yaxis()
    tidy(axes)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    with atomic(path) as new:
        figure.savefig(new, dpi=150)


def run(checkout: Path, bundle: Bundle, stimuli: int, out: Path) -> int:
    findings.check_targets(out, ["muse.csv"], [])
    trials = read_trials(checkout)
    rows = [
        _task_row(bundle, task, checkout, [t for t in trials if t.task == task], stimuli)
        for task in track(MAKERS, "MUSE", len(MAKERS))
    ]
    header = (
        "task",
        "n",
        "accuracy",
        "rests on",
        "missing",
        "chance",
        "embeddings",
        "front end",
        "embeddings, synthetic",
        "front end, synthetic",
    )
    print_table("MUSE", header, ([row[column] for column in _COLUMNS] for row in rows))
    if complete := [row for row in rows if row["n"] and not row["missing"]]:
        overall, embedded, chance = (
            np.mean([row[key] for row in complete]) for key in ("accuracy", "accuracy_embeddings", "chance")
        )
        say(
            f"Mean over {len(complete)} complete tasks: {overall:.3f}; "
            f"from the embeddings alone {embedded:.3f}; chance {chance:.3f}."
        )
    if missing := sum(row["missing"] for row in rows):
        say(f"{missing} of {len(trials)} trials have missing audio and were not scored.")
    findings.save_csv(out / "muse.csv", _COLUMNS, rows)
    _chart(rows, out / "muse.png")
    say(f"Wrote muse.csv and muse.png in {out}.")
    return 0
