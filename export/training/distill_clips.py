"""Fit the clip head to a teacher's scores. The audio encoder is frozen, so a step hears many clips, and each whole."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.export.hardware import best_device
from tiny_eval.export.student.clip_head import COMPONENTS, LENGTH_FEATURES, ClipHead
from tiny_eval.export.student.model import Student
from tiny_eval.export.trainer import fit
from tiny_eval.export.training.batches import BatchScorer, Predicted, Windows
from tiny_eval.export.training.finetune import Query, standardised

STEPS_PER_ENCODER_STEP = 5
_LABELS_PER_BATCH = 192
_MEASURED_LABELS = 1000  # for the range of their lengths
_LEARNING_RATE = 1e-2
_WORD_RATE_SHARE = 0.3
_NO_PROMPT_WEIGHT = 4.0  # of the musicality of a clip under no context, which follows listeners best
_PROMPT_EMBEDDING_WEIGHT = 2.0
# On few clips the mean over windows and the clip head each overfit in their own way, so a blend beats either.
_MOST_WEAKENING, _FEW_CLIPS = 0.4, 250
_RIDGE = 0.2  # for vectors of unit length
_COMPONENT_LENGTH = 4.0  # of a typical clip's components


class Shift(NamedTuple):
    """A move in an embedding's space: `size` times the way from one labelled clip, by its number, to another."""

    start: int = 0
    end: int = 0
    size: float = 0.0


class Label(NamedTuple):
    """What the teacher gave a query whose clip and reference were each moved by a shift."""

    query: Query
    scores: Tensor  # musicality, alignment
    prompt_embedding: Tensor
    shift: Shift = Shift()
    reference_shift: Shift = Shift()


def _projection(vectors: Tensor, embeddings: Tensor) -> Tensor:
    """[width, COMPONENTS]: a ridge regression from centred vectors to the leading components of the teacher's."""
    vectors, embeddings = vectors.double(), (embeddings - embeddings.mean(dim=0)).double()
    variances, axes = (part.flip(-1)[..., :COMPONENTS] for part in torch.linalg.eigh(embeddings.T @ embeddings))
    # Half whitened: the faint components matter to the teacher too, but are predicted less well.
    targets = embeddings @ axes / (variances + 1e-4 * variances[0] + 1e-12) ** 0.25
    targets *= _COMPONENT_LENGTH / (targets.norm(dim=1).mean() + 1e-12)
    penalty = (_RIDGE * vectors.square().sum(dim=1).mean() + 1e-12) * torch.eye(vectors.shape[1])
    weights = torch.linalg.solve(vectors.T @ vectors + penalty, vectors.T @ targets)
    return F.pad(weights, (0, COMPONENTS - weights.shape[1])).float()


class ClipFitter:
    """`vectors` [windows, width] and `seconds` are those of every stored window, and `clips` the labelled clips."""

    def __init__(
        self, student: Student, vectors: Tensor, seconds: Mapping[int, float], clips: Sequence[tuple[int, ...]]
    ) -> None:
        self._student, self._scorer, self._device = student, BatchScorer(student), best_device()
        self._vectors, self._seconds = vectors.to(self._device), seconds
        self._means = torch.cat([(found := self._windows([clip])).shares @ found.vectors for clip in clips])

    def _windows(self, clips: Sequence[tuple[int, ...]]) -> Windows:
        vectors = self._vectors[[window for clip in clips for window in clip]]
        return Windows.of(vectors, [[self._seconds[window] for window in clip] for clip in clips])

    def _shifted(self, clips: Sequence[tuple[int, ...]], shifts: Sequence[Shift]) -> Windows:
        windows, (starts, ends, sizes) = self._windows(clips), map(list, zip(*shifts, strict=True))
        moves = (self._means[ends] - self._means[starts]) * self._means.new_tensor(sizes)[:, None]
        return windows._replace(vectors=windows.vectors + moves[windows.owners])

    def predict(self, labels: Sequence[Label]) -> Predicted:
        queries = [label.query for label in labels]
        return self._scorer(
            self._shifted([query.windows for query in queries], [label.shift for label in labels]),
            self._shifted([query.reference for query in queries], [label.reference_shift for label in labels]),
            [query.prompt for query in queries],
            [query.lyrics for query in queries],
        )

    @torch.no_grad()
    def _clip_head(self, labels: Sequence[Label], embeddings: Tensor) -> ClipHead:
        """The student's own if it has one, else a new one. Either way it is told which lengths there are."""
        head, means = self._student.head, self._means.cpu()
        if head.clip is None:
            head.clip = ClipHead(means.shape[1], self._student.size.text_width)
            head.clip.centre.copy_(means.mean(dim=0))
            head.clip.projection.copy_(_projection(means - head.clip.centre, embeddings))
        self._student.to(self._device)
        sample = np.random.default_rng(0).permutation(len(labels))[:_MEASURED_LABELS]
        lengths = self.predict([labels[row] for row in sample]).streams.lengths
        head.clip.longest.copy_(lengths.amax(dim=0))
        head.clip.shortest[-1] = lengths[:, -1].min()  # the others may be absent
        return head.clip

    def fit(self, labels: Sequence[Label], embeddings: Tensor, steps: int, checkpoint: Path | None) -> None:
        """`embeddings` are the teacher's, of the `clips`. The word vectors learn too."""
        student, device, clip_head = self._student, self._device, self._clip_head(labels, embeddings)
        scores = torch.stack([label.scores for label in labels]).to(device)
        prompts = standardised(torch.stack([label.prompt_embedding for label in labels]))
        centre, spread = scores.mean(dim=0), scores.std(dim=0) + 1e-3
        weights = torch.ones_like(scores)
        weights[[label.query == Query(label.query.windows) for label in labels], 0] = _NO_PROMPT_WEIGHT
        to_prompt = nn.Linear(student.size.text_width + LENGTH_FEATURES, prompts.shape[1], device=device)

        def loss(rng: Generator) -> Tensor:
            rows = rng.integers(len(labels), size=_LABELS_PER_BATCH)
            predicted, streams, window_means = self.predict([labels[row] for row in rows])
            tokens = streams.lengths[:, 0]
            read = to_prompt(clip_head.text_features(streams.prompt, tokens, tokens))
            # The word vectors serve the mean over windows too, which must not drift from the teacher.
            both, target = torch.stack([predicted, window_means]), (scores[rows] - centre) / spread
            errors = F.smooth_l1_loss(both, target.expand_as(both), reduction="none").sum(dim=0) * weights[rows]
            misread = F.smooth_l1_loss(read, prompts[rows].to(device), reduction="none") * (tokens[:, None] > 0)
            return errors.mean() + _PROMPT_EMBEDDING_WEIGHT * misread.mean()

        student.head.rescale(1 / spread, -centre / spread)
        model = nn.ModuleList([clip_head, to_prompt, words := student.text.meanings])
        student.requires_grad_(False)
        model.requires_grad_(True).train()
        hidden = nn.ModuleList([clip_head.value, clip_head.query, clip_head.keys_and_values, clip_head.hidden])
        fit("Learning whole clips", model, loss, steps, _LEARNING_RATE, checkpoint, hidden, words, _WORD_RATE_SHARE)
        clip_head.weaken(_MOST_WEAKENING * min(1, _FEW_CLIPS / len(embeddings)))
        student.requires_grad_(True)
        student.head.rescale(spread, centre)
