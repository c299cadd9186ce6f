"""tiny-eval as a model for CMI-RewardBench: `--model_class_path tiny_eval.bench.harness:TinyEval`."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, Protocol

import numpy as np

from tiny_eval.batch import score_requests
from tiny_eval.bundle import Bundle
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.graph import Array
from tiny_eval.request import Failure, Request
from tiny_eval.settings import DEFAULT_MODEL, FrontEnd


class BatchInput(Protocol):
    audio: Any  # a path, or a waveform at `TinyEval.sr`
    text: str
    lyrics: str
    ref_audio: Any


class TinyEval:
    """`checkpoint` is a shipped size or a bundle's folder."""

    sr = FrontEnd.sample_rate

    def __init__(self, checkpoint: str = DEFAULT_MODEL, device: str = "cpu") -> None:
        self._bundle = Bundle.load(checkpoint or DEFAULT_MODEL, "cuda" if device == "cuda:0" else device)

    def score_batch(self, inputs: Sequence[BatchInput], batch_size: int = 1, max_dur: float | None = None) -> Array:
        """[N, 2]: alignment, then musicality. `batch_size` changes no score."""

        def clip(audio: Any) -> Clip:
            return Clip(audio, self.sr, end_time=max_dur)

        requests = [
            Request(
                index,
                (clip(item.audio),),
                item.text or "",
                item.lyrics or "",
                None if item.ref_audio is None else clip(item.ref_audio),
            )
            for index, item in enumerate(inputs)
        ]
        scores = []
        with closing(score_requests(self._bundle, requests)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    raise TinyEvalError(outcome.error)
                scores.append((outcome.scores[0].alignment, outcome.scores[0].musicality))
        return np.array(scores).reshape(-1, 2)
