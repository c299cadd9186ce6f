"""Learn the style space, the genre and mood tags and the text encoder again, on whole clips and their prompts."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tiny_eval.export.data.dataset import TrainingData
from tiny_eval.export.heads.dataset import Track
from tiny_eval.export.heads.folds import FOLDS, folds
from tiny_eval.export.parts import Parts
from tiny_eval.export.student.model import Student
from tiny_eval.export.training.excerpts import MUSIC_ORIGINS
from tiny_eval.export.training.style import fit_style, tag_names
from tiny_eval.export.training.text_trainer import train_text_encoder
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.session import Array

FEWEST_PROMPTS = 200
_WINDOWS_PER_CLIP = 3
_HELD_OUT_FOLDS = 2


@dataclass(frozen=True)
class HeldOut:
    """What the words do on clips that they did not learn from. On the others they look better than they are."""

    tags: dict[str, Array]  # for each track, from a fit without its fold
    student: Student  # whose words never met `tracks`
    tracks: list[Track]

    def bundle(self, like: Bundle) -> Bundle:
        student = self.student
        ours = Parts(student.audio, student.text, student.head, student.tokenizer, like.manifest).as_bundle()
        return replace(like, text=ours.text, head=ours.head)


def can_learn_words(student: Student, data: TrainingData) -> bool:
    """What a student learned from CMI-RM or from votes rests on its words, so those are kept."""
    return not student.head.fusion and len({r.prompt for r in data.recordings if r.prompt}) >= FEWEST_PROMPTS


def learn_words(student: Student, tracks: list[Track], captions: list[str], seed: int) -> HeldOut:
    """Changes the student's text encoder, its tokenizer and its head."""
    with torch.no_grad():
        traits = [student.head.attributes(torch.tensor(np.concatenate(t.encoding.frames))).traits for t in tracks]
    is_music = np.array([t.recording.fields.get("origin", "generated") in MUSIC_ORIGINS for t in tracks])
    fold_of = folds([item.recording for item in tracks])

    def examples(chosen: Array) -> tuple[Tensor, list[str]]:
        rows = np.flatnonzero(chosen & is_music)
        windows = [traits[row][:: max(1, len(traits[row]) // _WINDOWS_PER_CLIP)][:_WINDOWS_PER_CLIP] for row in rows]
        prompts = [tracks[row].recording.prompt for row, some in zip(rows, windows, strict=True) for _ in some]
        return torch.cat(windows), prompts

    weights = [torch.tensor(item.encoding.weights / item.encoding.weights.sum()) for item in tracks]
    means = torch.stack([share @ windows for share, windows in zip(weights, traits, strict=True)])
    other, standardised = deepcopy(student), torch.zeros(len(tracks), student.head.tags.out_features)
    for fold in range(FOLDS):
        # Each fit has its own offset, which would pass for error if their logits were pooled as they are.
        fit_style(other.head, *examples(fold_of != fold))
        logits = other.head.tags(means).detach()
        standardised[fold_of == fold] = (logits[fold_of == fold] - logits[is_music].mean(0)) / logits[is_music].std(0)
    for learner, chosen in ((other, fold_of >= _HELD_OUT_FOLDS), (student, is_music)):
        torch.manual_seed(seed)
        train_text_encoder(learner, *examples(chosen), captions)
    logits = student.head.tags(means[is_music]).detach()
    outputs = (standardised * logits.std(dim=0) + logits.mean(dim=0)).sigmoid().numpy()
    unseen = [t for t, fold in zip(tracks, fold_of, strict=True) if fold < _HELD_OUT_FOLDS and t.recording.prompt]
    return HeldOut(dict(zip(tag_names(), outputs.T, strict=False)), other, unseen)
