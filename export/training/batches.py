"""Score a batch of clips from their window vectors, as the exported head scores one."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.export.student.clip_head import Streams
from tiny_eval.export.student.head import Conditioning, normalize, pool_tokens
from tiny_eval.export.student.model import Student
from tiny_eval.model.session import Array
from tiny_eval.model.text_encoder import sung_lines, tokenize

_CACHED_TEXTS = 50_000


class Windows(NamedTuple):
    """The windows of a batch of clips."""

    vectors: Tensor  # [windows, width]
    seconds: Tensor  # [clips, windows]: how much of each clip each window stands for
    owners: Tensor  # [windows]: the clip of each

    @classmethod
    def of(cls, vectors: Tensor, seconds: Sequence[Sequence[float]]) -> "Windows":
        """`seconds` has a list for each clip, in the order of the `vectors`. An absent clip's is empty."""
        owners = np.repeat(np.arange(len(seconds)), [len(clip) for clip in seconds])
        matrix = np.zeros((len(seconds), len(vectors)), np.float32)
        matrix[owners, np.arange(len(vectors))] = [length for clip in seconds for length in clip]
        return cls(vectors, *(torch.from_numpy(array).to(vectors.device) for array in (matrix, owners)))

    @property
    def shares(self) -> Tensor:
        return self.seconds / (self.seconds.sum(dim=1, keepdim=True) + 1e-9)


class Predicted(NamedTuple):
    scores: Tensor  # [clips, 2]
    streams: Streams  # what they were conditioned on
    window_means: Tensor  # the scores before the clip head


class BatchScorer:
    def __init__(self, student: Student) -> None:
        self._student = student
        self._tokens = lru_cache(_CACHED_TEXTS)(self._read)

    def _read(self, text: str, is_lyrics: bool) -> Array:
        """As in the runtime, a prompt that cannot be read is no prompt."""
        tokens, readable = tokenize(self._student.tokenizer, " ".join(sung_lines(text)) if is_lyrics else text)
        return tokens if readable or is_lyrics else tokens[:0]

    def _texts(self, texts: Sequence[str], is_lyrics: bool) -> tuple[Tensor, Tensor]:
        """The sum of each text's token vectors, and their number.

        Lengths vary too much to pad to the longest. So the texts go in one row, too far apart to affect each other.
        """
        encoder, distinct = self._student.text, {text: index for index, text in enumerate(dict.fromkeys(texts))}
        gap, device = np.full(encoder.context.kernel_size[0] // 2, -1), encoder.meanings.weight.device
        rows = [self._tokens(text, is_lyrics) for text in distinct]
        vectors = encoder(torch.from_numpy(np.concatenate([part for row in rows for part in (row, gap)])).to(device))
        counts = torch.tensor([len(row) for row in rows], device=device)
        spans, chosen = counts + len(gap), [distinct[text] for text in texts]
        sums = F.embedding_bag(torch.arange(len(vectors), device=device), vectors, spans.cumsum(0) - spans, mode="sum")
        return sums[chosen], counts[chosen].float()

    def __call__(self, clips: Windows, references: Windows, prompts: Sequence[str], lyrics: Sequence[str]) -> Predicted:
        head, shares = self._student.head, clips.shares
        (prompt, prompt_tokens), (words, sung_tokens) = self._texts(prompts, False), self._texts(lyrics, True)
        with torch.no_grad():
            likeness = normalize(references.shares @ head.style_of(references.vectors))
        has_lyrics = (sung_tokens[:, None] > 0).float()
        conditioning = Conditioning(pool_tokens(prompt[:, None]), pool_tokens(words[:, None]), has_lyrics, likeness)
        style = (shares @ head.style_of(clips.vectors))[clips.owners]
        scores = shares @ head.score_windows(
            clips.vectors, style, Conditioning(*(part[clips.owners] for part in conditioning))
        )
        lengths = [prompt_tokens, sung_tokens, references.seconds.sum(dim=1), clips.seconds.sum(dim=1)]
        streams = Streams(prompt, words, references.shares @ references.vectors, torch.stack(lengths, dim=1))
        whole = head.clip(scores, shares @ clips.vectors, clips.vectors, shares, streams) if head.clip else scores
        return Predicted(whole, streams, scores)
