"""A whole student, its sizes, and its master weights on disk."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import nn

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.student.audio_encoder import AudioEncoder, AudioShape
from tiny_eval.export.student.head import Head
from tiny_eval.export.student.text_encoder import TextEncoder
from tiny_eval.model.text_encoder import load_tokenizer

MASTER_FILE = "master/weights.safetensors"


@dataclass(frozen=True)
class Size:
    audio: AudioShape
    vocabulary: int
    text_width: int


SIZES = {
    "nano": Size(AudioShape((16, 32, 32), (0, 1), 96, 3, 192, 128), 5_000, 32),
    "small": Size(AudioShape((16, 32, 64), (0, 1), 256, 3, 512, 256), 16_000, 64),
    "base": Size(AudioShape((48, 64, 96), (1, 2), 384, 6, 768, 384), 24_000, 64),
}


class Student(nn.Module):
    def __init__(self, size: Size, tags: int, fusion: int = 0) -> None:
        super().__init__()
        self.size = size
        self.audio = AudioEncoder(size.audio, FrontEnd())
        self.text = TextEncoder(size.vocabulary, size.text_width)
        self.head = Head(size.audio.output, size.text_width, tags, fusion)
        self.tokenizer: Tokenizer
        self.eval()

    def round_to_master_precision(self) -> None:
        """Do this before export, so that exporting the master weights again gives the same graphs."""
        self.load_state_dict(self._master_tensors())

    def _master_tensors(self) -> dict[str, torch.Tensor]:
        """Vectors stay fp32: a batch norm's variance can leave fp16's range."""
        return {name: (t.half() if t.dim() > 1 else t).contiguous() for name, t in self.state_dict().items()}

    def save(self, bundle: Path) -> None:
        fusion = self.head.fusion[0].out_features if self.head.fusion else 0
        shape = {**asdict(self.size), "tags": self.head.tags.out_features, "fusion": fusion}
        (bundle / MASTER_FILE).parent.mkdir(exist_ok=True)
        save_file(self._master_tensors(), bundle / MASTER_FILE, {"shape": json.dumps(shape)})

    @classmethod
    def load(cls, bundle: Path) -> "Student":
        if not (bundle / MASTER_FILE).exists():
            raise TinyEvalError(f"{bundle}: has no {MASTER_FILE}, so it is not a student that can be exported again")
        with safe_open(bundle / MASTER_FILE, "pt") as file:
            shape = json.loads(file.metadata()["shape"])
            size = Size(AudioShape(**shape["audio"]), shape["vocabulary"], shape["text_width"])
            student = cls(size, shape["tags"], shape["fusion"])
            stored = file.keys()  # format 1 calls the attribute head `hearing`
            student.load_state_dict({key.replace(".hearing.", ".attributes."): file.get_tensor(key) for key in stored})
        student.tokenizer = load_tokenizer(bundle / "tokenizer.json")
        return student
