"""Turn each tag's output into a probability, from predictions for recordings that it did not learn from."""

import numpy as np
from scipy import optimize, special
from sklearn.metrics import roc_auc_score

from tiny_eval.model.manifest import TagCalibration
from tiny_eval.model.session import Array

_RELIABLE_AUC = 0.7
_FEWEST_EXAMPLES = 5
_MISSED_SHARE = 0.08  # of the clips that have a tag, this many may be called without it
_EVIDENCE_OF_ABSENCE = 4  # so may a clip where it is this many times less likely than usual
_HIGHEST_ABSENT = 0.3
_LEAST_SHOWN = 0.1
_LISTED_GENRE_WEIGHT = 0.3  # a few catalogues' tracks correct every genre, so they are not trusted fully


def _platt(logits: Array, labels: Array, weights: Array) -> Array:
    """The scale and the offset, drawn towards no change where labels are few."""

    def surprise(line: Array) -> float:
        right = special.log_expit((line[0] * logits + line[1]) * (2 * labels - 1))
        return float((line[0] - 1) ** 2 + 0.2 * line[1] ** 2 - weights @ right)

    return np.array(optimize.minimize(surprise, [1, 0], bounds=[(0.1, 4), (-10, 10)]).x)


def _is_reliable(logits: Array, labels: Array, weights: Array) -> bool:
    fewest = min(np.sum((weights > 0) & (labels == value)) for value in (0, 1))
    return bool(fewest >= _FEWEST_EXAMPLES and roc_auc_score(labels, logits, sample_weight=weights) >= _RELIABLE_AUC)


def _calibration(line: Array, logits: Array, labels: Array, weights: Array) -> TagCalibration:
    has = (weights > 0) & (labels == 1)
    low = np.quantile(logits[has], _MISSED_SHARE, weights=weights[has], method="inverted_cdf")
    usual = np.average(labels, weights=weights)
    absent_below = min(max(special.expit(line[0] * low + line[1]), usual / _EVIDENCE_OF_ABSENCE), _HIGHEST_ABSENT)
    return TagCalibration(*(round(float(value), 4) for value in (*line, absent_below)))


def calibrate_tags(names: list[str], logits: Array, labels: Array, weights: Array) -> dict[str, TagCalibration]:
    """The arrays are [recordings, tags]. A tag that cannot be heard reliably is left out.

    Most genre labels come from prompts, which name only some of what fits and which a generator may ignore, so their
    probabilities come out timid. One more line, shared by all genres, is fitted on the rows that list a genre.
    """
    columns = {name: (logits[:, i], labels[:, i], weights[:, i]) for i, name in enumerate(names)}
    lines = {name: _platt(*column) for name, column in columns.items() if _is_reliable(*column)}
    if genres := [name for name in lines if name.startswith("genre/")]:
        claimed = np.concatenate([lines[name][0] * columns[name][0] + lines[name][1] for name in genres])
        truth, known = (np.concatenate([columns[name][part] for name in genres]) for part in (1, 2))
        counts = (known >= 1) & (claimed > special.logit(_LEAST_SHOWN))
        scale, offset = _platt(claimed, truth, _LISTED_GENRE_WEIGHT * counts)
        lines |= {name: scale * lines[name] + [0, offset] for name in genres}
    return {name: _calibration(line, *columns[name]) for name, line in lines.items()}
