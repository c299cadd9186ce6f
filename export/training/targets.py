"""Turn the teachers' labels into what the audio encoder is trained towards."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.kernel_ridge import KernelRidge
from torch import Tensor

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.export.corpus.scores import INSTRUMENTS
from tiny_eval.export.student.attributes import TAG_EMBEDDING, TAGS, TEMPO_BINS, AttributeHead
from tiny_eval.export.student.audio_encoder import FRAMES_PER_STEP
from tiny_eval.export.teachers.open import STEPS_PER_SECOND
from tiny_eval.export.training.excerpts import Excerpt, clean_music

COMPONENTS = 96  # of Audiobox's embedding
SPEECH_COMPONENTS = 64  # of Whisper's
_RIDGE = 30.0
_ESTIMATE_RIDGE, _ESTIMATE_GAMMA = 0.6, 0.5  # for features whose mean squared length is about 1
_TAG_WEIGHT = 0.7  # of musicnn among them, beside Whisper
_MOST_REGRESSED = 9000  # windows; the regression's time grows with their cube


def _components(values: Tensor, count: int) -> Tensor:
    """Projects centred `values` on their principal axes, half whitened, to a mean variance of 1."""
    variances, axes = (part.float() for part in torch.linalg.eigh(torch.cov(values.double().T, correction=0)))
    variances, axes = variances[-count:].clamp(min=1e-8), axes[:, -count:]
    return axes * variances**-0.25 / variances.sqrt().mean().sqrt()


def _standardised(values: Tensor) -> Tensor:
    """Each column gets the same variance, and the rows a mean squared length of 1."""
    return (values - values.mean(dim=0)) / ((values.std(dim=0) + 1e-4) * values.shape[1] ** 0.5)


def _scores(excerpt: Excerpt) -> Tensor:
    assert excerpt.aesthetics
    scores = torch.tensor(excerpt.aesthetics["scores"])
    return torch.cat([scores, (scores[0] + scores[3])[None]])


def _tag_labels(excerpt: Excerpt) -> Tensor:
    assert excerpt.tags
    return torch.tensor(np.concatenate([excerpt.tags["logits"], excerpt.tags["embedding"]]))


def set_label_scales(attributes: AttributeHead, excerpts: list[Excerpt]) -> None:
    music = clean_music(excerpts)
    scores = torch.stack([_scores(excerpt) for excerpt in music if excerpt.aesthetics])
    tags = torch.stack([_tag_labels(excerpt) for excerpt in music if excerpt.tags])
    attributes.label_centre = torch.cat([scores.mean(dim=0), tags.mean(dim=0)])
    attributes.label_scale = (
        torch.cat([scores.std(dim=0, correction=0), tags[:, :TAGS].std(dim=0, correction=0)]) + 1e-3
    )
    attributes.label_projection = _components(tags[:, TAGS:], TAG_EMBEDDING)


def _of_windows(attributes: AttributeHead, excerpts: list[Excerpt], steps: int) -> dict[str, Tensor]:
    """A row for each excerpt, NaN where nothing is known.

    `aesthetics` is Audiobox's four axes and CE + PQ. `steps` is its embedding five times a second, and `embedding` the
    mean of those. `tags` is musicnn's logits, then its embedding. `tempo` is a distribution over the tempo bins.
    """
    widths = {"aesthetics": (5,), "tags": (TAGS + TAG_EMBEDDING,), "instruments": (len(INSTRUMENTS),), "voice": (1,)}
    widths |= {"tempo": (len(TEMPO_BINS),), "embedding": (COMPONENTS,)}
    targets = {name: torch.full((len(excerpts), *width), torch.nan) for name, width in widths.items()}
    targets["steps"] = torch.full((len(excerpts), steps, COMPONENTS), torch.nan, dtype=torch.float16)
    taught = {index: torch.from_numpy(e.aesthetics["frames"]) for index, e in enumerate(excerpts) if e.aesthetics}
    means = torch.stack([frames.float().mean(dim=0) for frames in taught.values()])
    centre, projection = means.mean(dim=0), _components(means, COMPONENTS)
    for index, frames in taught.items():
        projected = (frames.float() - centre) @ projection
        targets["embedding"][index] = projected.mean(dim=0)
        targets["steps"][index, : len(frames)] = projected[:steps].half()
        targets["aesthetics"][index] = (
            _scores(excerpts[index]) - attributes.label_centre[:5]
        ) / attributes.label_scale[:5]
    for index, excerpt in enumerate(excerpts):
        if excerpt.tags:
            logits, embedding = (_tag_labels(excerpt) - attributes.label_centre[5:]).split([TAGS, 400])
            targets["tags"][index] = torch.cat(
                [logits / attributes.label_scale[5:], embedding @ attributes.label_projection]
            )
        if excerpt.instruments is not None:
            targets["instruments"][index] = torch.tensor([name in excerpt.instruments for name in INSTRUMENTS])
        if excerpt.voice is not None:
            targets["voice"][index] = float(excerpt.voice)
        if excerpt.tempo and TEMPO_BINS[0] <= excerpt.tempo <= TEMPO_BINS[-1]:
            targets["tempo"][index] = torch.tensor(-((np.log(TEMPO_BINS / excerpt.tempo) / 0.04) ** 2)).softmax(dim=0)
    return targets


def _from_whisper(excerpts: list[Excerpt], known: dict[str, Tensor], steps: int) -> dict[str, Tensor]:
    """`speech` is its embedding five times a second.

    Where Audiobox was not asked, `estimates` has its `aesthetics` and `embedding` as the other teachers predict them.
    """
    speech = torch.full((len(excerpts), steps, SPEECH_COMPONENTS), torch.nan, dtype=torch.float16)
    answers = torch.cat([known["aesthetics"], known["embedding"]], dim=1)
    targets = {"speech": speech, "estimates": torch.full_like(answers, torch.nan)}
    if not (heard := {index: excerpt.speech for index, excerpt in enumerate(excerpts) if excerpt.speech}):
        return targets
    sample = torch.tensor(np.concatenate([labels["frames"][::16] for labels in heard.values()])).float()
    centre, projection = sample.mean(dim=0), _components(sample, SPEECH_COMPONENTS)
    for index, labels in heard.items():
        frames = torch.from_numpy(labels["frames"][:steps]).float()
        speech[index, : len(frames)] = ((frames - centre) @ projection).half()
    rows = torch.tensor(list(heard))
    if not (rated := ~answers[rows, 0].isnan()).all():
        summaries = _standardised(torch.tensor(np.stack([labels["summary"] for labels in heard.values()])).float())
        features = torch.cat([summaries, _TAG_WEIGHT * _standardised(known["tags"][rows].nan_to_num())], dim=1)
        given = answers[rows[rated]][:_MOST_REGRESSED]
        regression = KernelRidge(_ESTIMATE_RIDGE, kernel="poly", degree=2, gamma=_ESTIMATE_GAMMA)
        regression.fit(features[rated][:_MOST_REGRESSED], given - given.mean(dim=0))
        found = np.concatenate([regression.predict(part.numpy()) for part in features[~rated].split(_MOST_REGRESSED)])
        targets["estimates"][rows[~rated]] = torch.tensor(found).float() + given.mean(dim=0)
    return targets


class Targets:
    """The audio encoder's targets for any crop of any excerpt."""

    def __init__(self, attributes: AttributeHead, excerpts: list[Excerpt], front_end: FrontEnd) -> None:
        self._steps_per_frame = STEPS_PER_SECOND / front_end.frame_rate
        steps = round(STEPS_PER_SECOND * front_end.window_seconds)
        self._windows = _of_windows(attributes, excerpts, steps)
        self._windows |= _from_whisper(excerpts, self._windows, steps)
        taught = ~self._windows["embedding"][:, 0].isnan()
        embeddings, scores = (self._windows[name][taught] for name in ("embedding", "aesthetics"))
        # A ridge regression from a window's embedding to its scores, [COMPONENTS, 5].
        self._score_slopes = torch.linalg.solve(
            embeddings.T @ embeddings + _RIDGE * torch.eye(COMPONENTS), embeddings.T @ (scores - scores.mean(dim=0))
        )

    def of_crops(self, rows: list[int], starts: NDArray[np.int64], frames: int) -> dict[str, Tensor]:
        """Audiobox rated whole windows. A crop's scores move with the distance of its embedding from the window's."""
        found = {name: values[rows] for name, values in self._windows.items()}
        # The middle of each of the student's steps lies between two of the teachers'.
        middles = torch.tensor(starts[:, None] + np.arange(FRAMES_PER_STEP // 2, frames, FRAMES_PER_STEP))
        positions = (middles * self._steps_per_frame - 0.5).clamp(0, found["steps"].shape[1] - 1)
        for name in ("steps", "speech"):
            before, after = (
                found[name][torch.arange(len(rows))[:, None], nearest.long()].float()
                for nearest in (positions.floor(), positions.ceil())
            )
            found[name] = before.lerp(after, positions.frac()[..., None])
        embedding = found["steps"].nanmean(dim=1)
        found["aesthetics"] += (embedding - found["embedding"]) @ self._score_slopes
        return found | {"embedding": embedding}
