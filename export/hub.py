"""Files from the Hugging Face hub, each at a named revision, so that a run can be repeated."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from tiny_eval.errors import TinyEvalError

WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str  # a commit
    remedy: str = "Check the connection, or copy its folder from another machine's Hugging Face cache"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
            cause = error.strerror if isinstance(error, OSError) and error.errno else type(error).__name__
            raise TinyEvalError(f"{self.name} could not be downloaded ({cause}). {self.remedy}") from None

    def download(self, file: str) -> Path:
        """A file that is in the cache costs no request."""
        with self._explained():
            return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self.revision))

    def cached(self, file: str) -> Path | None:
        found = huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def bytes_to_download(self, file: str = WEIGHTS_FILE) -> int:
        """Also proves that the file can be had."""
        if self.cached(file):
            return 0
        with self._explained():
            url = huggingface_hub.hf_hub_url(self.name, file, revision=self.revision)
            return huggingface_hub.get_hf_file_metadata(url).size or 0

    def tensor_shapes(self) -> dict[str, list[int]]:
        """From the header of the weights, which is all that is fetched."""
        with self._explained():
            header = huggingface_hub.parse_safetensors_file_metadata(self.name, WEIGHTS_FILE, revision=self.revision)
        return {name: tensor.shape for name, tensor in header.tensors.items()}


def cache_folder() -> Path:
    return Path(huggingface_hub.constants.HF_HUB_CACHE)


AUDIOBOX = Repository("facebook/audiobox-aesthetics", "9b1dd8e5df9af7216e836a98974fe3b82c56ded6")
SENTENCE_ENCODER = Repository("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
CMI_RM = Repository(
    "HaiwenXia/CMI-RM",
    "704f2dc3a11a1d867cc9a683a49c17d9cc7d50e4",
    f"Download {WEIGHTS_FILE} (2.8 GB) and config.yaml from https://huggingface.co/HaiwenXia/CMI-RM into one folder, "
    "and pass it as --teacher DIR",
)
CMI_RM_TOKENIZER = Repository(
    "FacebookAI/xlm-roberta-base",
    "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089",
    "Download tokenizer.json from https://huggingface.co/FacebookAI/xlm-roberta-base into the checkpoint's folder",
)
WHISPER_REVISIONS = {
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
}
WHISPER = Repository("openai/whisper-tiny", WHISPER_REVISIONS["openai/whisper-tiny"])  # as a teacher
