"""The sentence encoder, which tells the student what words outside the lexicon are like."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

from tiny_eval.export.cache import LabelCache
from tiny_eval.export.hardware import best_device, fast_dtype
from tiny_eval.export.hub import SENTENCE_ENCODER
from tiny_eval.io.terminal import track
from tiny_eval.model.fingerprint import digest

_NAME, _REVISION = SENTENCE_ENCODER.name, SENTENCE_ENCODER.revision
_BATCH = 128


class SentenceEncoder:
    def __init__(self) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(_NAME, revision=_REVISION)
        self._cache = LabelCache()

    @cached_property
    def _model(self) -> PreTrainedModel:
        model = AutoModel.from_pretrained(_NAME, revision=_REVISION)
        return model.to(best_device(), fast_dtype(best_device())).eval()

    def words(self) -> list[str]:
        """The whole English words that it knows, commonest first."""
        vocabulary = self._tokenizer.get_vocab()
        return [word for word in sorted(vocabulary, key=vocabulary.get) if word.isascii() and word.isalpha()]

    @torch.inference_mode()
    def _embed(self, texts: list[str]) -> Tensor:
        inputs = self._tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt").to(
            best_device()
        )
        total = (self._model(**inputs).last_hidden_state.float() * inputs["attention_mask"][..., None]).sum(dim=1)
        return torch.nn.functional.normalize(total, dim=1).cpu()

    def __call__(self, texts: list[str]) -> Tensor:
        """Unit vectors, [len(texts), 384]."""
        known = {text: self._cache.get(_NAME, digest(text)) for text in texts}
        missing = sorted((text for text, labels in known.items() if labels is None), key=len)
        for first in track(range(0, len(missing), _BATCH), "Reading text", math.ceil(len(missing) / _BATCH)):
            batch = missing[first : first + _BATCH]
            for text, vector in zip(batch, self._embed(batch).half().numpy(), strict=True):
                known[text] = self._cache.put(_NAME, digest(text), {"vector": vector})
        return torch.tensor(np.array([(known[text] or {})["vector"] for text in texts])).float()
