"""Fine-tune a whole student, first on a teacher's scores and embeddings, then on people's votes and ratings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.audio.windows import WindowStream
from tiny_eval.clip import Clip
from tiny_eval.export.data.mel_store import MelStore
from tiny_eval.export.hardware import best_device, mixed_precision
from tiny_eval.export.student.head import pool_tokens
from tiny_eval.export.student.model import Student
from tiny_eval.export.trainer import fit
from tiny_eval.export.training.batches import BatchScorer, Windows
from tiny_eval.model.session import Array

CLIPS_PER_BATCH = 24
_FUSION_WIDTH = 64
_SHORTEST_CROP_FRAMES = 16
_WINDOWS_PER_CROP = 3  # a clip gives a crop for each 30 s
_MOST_CROPS = 4
# CMI-RM's musicality follows listeners best when it is given no prompt.
_NO_PROMPT_WEIGHT = 0.25
_AUDIO_EMBEDDING_WEIGHT = 0.5
_PROMPT_EMBEDDING_WEIGHT = 0.2


@dataclass(frozen=True)
class Query:
    """A clip under a context. Audio is given as the indices of its windows in the MelStore."""

    windows: tuple[int, ...]
    prompt: str = ""
    lyrics: str = ""
    reference: tuple[int, ...] = ()


@dataclass(frozen=True)
class LabelledClip:
    """One clip as the teacher judged it under several contexts."""

    queries: list[Query]
    scores: Tensor  # [queries, 2]: musicality, alignment
    audio_embedding: Tensor
    prompt_embeddings: Tensor = field(repr=False)  # [queries, width]


@dataclass(frozen=True)
class Judgement:
    """A vote on two queries (1 if the first won), or a rating of one. `weights` mix the two scores."""

    queries: tuple[Query, ...]
    weights: tuple[float, float]
    value: float
    scale: str = ""  # ratings on one scale are comparable


class WindowStore:
    """Stores a clip's windows once, and gives their indices."""

    def __init__(self, mels: MelStore) -> None:
        self.mels = mels
        self.seconds: dict[int, float] = {}  # of each window, those that no earlier one covered
        self._clips: dict[Clip, tuple[int, ...]] = {}

    def __call__(self, clip: Clip) -> tuple[int, ...]:
        if clip not in self._clips:
            stream = WindowStream(clip, replace(self.mels.front_end, max_seconds=240.0))
            added = {self.mels.add(window.samples): window.fresh_seconds for window in stream}
            self.seconds |= added
            self._clips[clip] = tuple(added)
        return self._clips[clip]


@dataclass(frozen=True)
class Settings:
    crop_frames: int  # 32 a second
    encoder_share: float  # the pretrained layers' learning rate, over that of the new ones


# A teacher's labels are many and exact, so the encoder can move further on them, and short crops halve the cost.
FROM_TEACHER = Settings(crop_frames=160, encoder_share=0.15)
FROM_PEOPLE = Settings(crop_frames=320, encoder_share=0.05)


class FineTuner:
    """Scores queries from random crops, one for each 30 s of a clip, which average to the whole clip over training."""

    def __init__(self, student: Student, windows: WindowStore, settings: Settings) -> None:
        self._settings, self._scorer, self._seconds = settings, BatchScorer(student), windows.seconds
        if student.head.fusion is None:
            student.head.add_fusion(_FUSION_WIDTH)
        # Batch norms keep their statistics: a little data would only unsettle them.
        self.student, self._mels, self.device = student.to(best_device()).eval(), windows.mels, best_device()

    def _vectors(self, windows: list[int], rng: Generator) -> Tensor:
        """[len(windows), width], each from a random crop."""
        indices = np.array(windows, np.int64)
        available = np.array([self._mels.lengths[window] for window in windows])
        crops = np.maximum(np.minimum(available, self._settings.crop_frames) // 80 * 80, _SHORTEST_CROP_FRAMES)
        vectors = torch.zeros(len(windows), self.student.size.audio.output, device=self.device)
        for frames in np.unique(crops):
            rows = np.flatnonzero(crops == frames)
            mel = self._mels.batch(indices[rows], rng.integers(0, available[rows] - frames + 1), int(frames))
            with mixed_precision(self.device):
                vectors[rows] = self.student.audio(mel.to(self.device))[0][:, 0]
        return vectors

    def _crops(self, clips: list[tuple[int, ...]], rng: Generator) -> dict[tuple[int, ...], tuple[Tensor, list[float]]]:
        """For each clip, the vectors of crops that are spread evenly over it, and the seconds that each stands for."""
        parts = [np.array_split(clip, min(_MOST_CROPS, -(-len(clip) // _WINDOWS_PER_CROP))) for clip in clips]
        vectors = self._vectors([int(rng.choice(part)) for clip in parts for part in clip], rng)
        seconds = [[sum(self._seconds[window] for window in part) for part in clip] for clip in parts]
        return (
            dict(zip(clips, zip(vectors.split(list(map(len, parts))), seconds, strict=True), strict=True))
            if clips
            else {}
        )

    def __call__(self, queries: Sequence[Query], rng: Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Scores [n, 2], and each query's mean audio vector and its prompt's vector."""
        crops = self._crops(list(dict.fromkeys(query.windows for query in queries)), rng)
        # A reference that is also among the clips is encoded only once.
        others = list(dict.fromkeys(q.reference for q in queries if q.reference and q.reference not in crops))
        with torch.no_grad():
            crops |= self._crops(others, rng)
        crops[()] = crops[queries[0].windows][0][:0], []

        def windows(clips: list[tuple[int, ...]]) -> Windows:
            return Windows.of(torch.cat([crops[clip][0] for clip in clips]), [crops[clip][1] for clip in clips])

        clips, references = windows([q.windows for q in queries]), windows([q.reference for q in queries])
        scores, streams, _ = self._scorer(clips, references, [q.prompt for q in queries], [q.lyrics for q in queries])
        return scores, clips.shares @ clips.vectors, pool_tokens(streams.prompt[:, None])

    @torch.no_grad()
    def scores(self, queries: Sequence[Query]) -> Array:
        """[len(queries), 2], for any number of them."""
        rng, firsts = np.random.default_rng(0), range(0, len(queries), CLIPS_PER_BATCH)
        return torch.cat([self(queries[first : first + CLIPS_PER_BATCH], rng)[0] for first in firsts]).cpu().numpy()

    def tune(
        self,
        title: str,
        auxiliary_heads: nn.Module,
        loss: Callable[[Generator], Tensor],
        steps: int,
        checkpoint: Path | None,
    ) -> None:
        """What was pretrained learns slowly; the fusion layers, the word vectors and `auxiliary_heads` learn fast."""
        student = self.student
        model = nn.ModuleList([student, auxiliary_heads.to(self.device)])
        pretrained = nn.ModuleList([student.audio, student.head.attributes, student.head.style, student.text.context])
        fit(title, model, loss, steps, 3e-3, checkpoint, slow=pretrained, slow_share=self._settings.encoder_share)


def standardised(values: Tensor) -> Tensor:
    centred = values - values.mean(dim=0)
    return centred / (centred.square().mean().sqrt() + 1e-6)


def fit_teacher_scores(
    tuner: FineTuner, examples: Sequence[LabelledClip], no_prompt: int, steps: int, checkpoint: Path | None
) -> None:
    """Each example's query at position `no_prompt` is empty. Its musicality is a target of its own."""
    student, device = tuner.student, tuner.device
    scores = torch.stack([example.scores for example in examples]).to(device)  # [examples, contexts, 2]
    audio = standardised(torch.stack([example.audio_embedding for example in examples])).to(device)
    prompts = standardised(torch.cat([example.prompt_embeddings for example in examples])).unflatten(
        0, scores.shape[:2]
    )
    centre, spread = scores.mean(dim=(0, 1)), scores.std(dim=(0, 1)) + 1e-3
    auxiliary_heads = nn.ModuleList(
        [nn.Linear(student.size.audio.output, audio.shape[1]), nn.Linear(student.size.text_width, prompts.shape[2])]
    )
    for parameter in auxiliary_heads.parameters():
        nn.init.zeros_(parameter)

    with torch.no_grad():  # start from the best straight line between the student's scores and the teacher's
        sample = range(0, len(examples), 1 + len(examples) // 64)
        ours = tuner([query for row in sample for query in examples[row].queries], np.random.default_rng(0))[0]
        theirs, centred = (scores[sample].flatten(0, 1) - centre) / spread, ours - ours.mean(dim=0)
        slope = (centred * theirs).mean(dim=0) / (centred.var(dim=0) + 1e-6)
        student.head.rescale(slope, -slope * ours.mean(dim=0))

    def loss(rng: Generator) -> Tensor:
        rows = rng.permutation(len(examples))[:CLIPS_PER_BATCH]
        predicted, vectors, prompt_vectors = tuner([query for row in rows for query in examples[row].queries], rng)
        predicted, target = predicted.unflatten(0, (len(rows), -1)), (scores[rows] - centre) / spread
        return (
            F.smooth_l1_loss(predicted, target)
            + _NO_PROMPT_WEIGHT * F.smooth_l1_loss(predicted[:, no_prompt, 0], target[:, no_prompt, 0])
            + _AUDIO_EMBEDDING_WEIGHT * F.smooth_l1_loss(auxiliary_heads[0](vectors[:: scores.shape[1]]), audio[rows])
            + _PROMPT_EMBEDDING_WEIGHT
            * F.smooth_l1_loss(auxiliary_heads[1](prompt_vectors), prompts[rows].flatten(0, 1).to(device))
        )

    tuner.tune("Learning from the teacher", auxiliary_heads, loss, steps, checkpoint)
    student.head.rescale(spread, centre)


def fit_judgements(tuner: FineTuner, judgements: Sequence[Judgement], steps: int, checkpoint: Path | None) -> None:
    """Bradley-Terry on votes; on ratings, a regression through a line of each scale's own."""
    scales = sorted({judgement.scale for judgement in judgements})
    ratings = {scale: np.array([j.value for j in judgements if j.scale == scale]) for scale in scales}
    lines = nn.Embedding.from_pretrained(torch.zeros(len(scales), 2), freeze=False)

    def loss(rng: Generator) -> Tensor:
        batch = [judgements[row] for row in rng.permutation(len(judgements))[:CLIPS_PER_BATCH]]
        scores, _, _ = tuner([query for judgement in batch for query in judgement.queries], rng)
        losses = []
        for judgement, pair in zip(batch, scores.split([len(judgement.queries) for judgement in batch]), strict=True):
            predicted = pair @ pair.new_tensor(judgement.weights)
            if len(predicted) == 2:
                target = predicted.new_tensor(0.05 + 0.9 * judgement.value)  # listeners often disagree with each other
                losses.append(F.binary_cross_entropy_with_logits(predicted[0] - predicted[1], target))
            else:
                given, (log_slope, offset) = ratings[judgement.scale], lines.weight[scales.index(judgement.scale)]
                target = predicted.new_tensor((judgement.value - given.mean()) / (given.std() + 1e-6))
                losses.append(F.smooth_l1_loss((predicted[0] * log_slope.exp() + 10 * offset), target))
        return torch.stack(losses).mean()

    tuner.tune("Learning from people", lines, loss, steps, checkpoint)
