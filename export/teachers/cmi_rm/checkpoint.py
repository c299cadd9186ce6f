"""Load the released checkpoint strictly: whatever is missing, unexpected or not implemented is named."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.errors import TinyEvalError
from tiny_eval.export import hub
from tiny_eval.export.hub import WEIGHTS_FILE
from tiny_eval.export.parts import Parts
from tiny_eval.export.teachers.cmi_rm.config import Config, read_config
from tiny_eval.export.teachers.cmi_rm.network import WRONG_CONFIG, AudioTower, Fusion, Shapes, TextTower
from tiny_eval.io.terminal import say
from tiny_eval.model.fingerprint import digest, file_digest
from tiny_eval.model.manifest import Calibration, Manifest
from tiny_eval.model.text_encoder import load_tokenizer

CONFIG_FILE = "config.yaml"
TOKENIZER_FILE = "tokenizer.json"
LICENCE = "CC BY-NC 4.0 (non-commercial), inherited from CMI-RM"

_FRONT_END = FrontEnd(
    resampler="resampy",
    downmix="mean",
    silence_db=None,
    max_seconds=120.0,
    window_seconds=30.0,
    last_window="short",
    fft_size=2048,
    hop=240,
    mel_bands=128,
    level="unchanged",
    floor_db=-100.0,
    mean_db=6.768444971712967,
    deviation_db=18.417922652295623,
)
_FRAMES_PER_SECOND = 25
_CALIBRATION = Calibration(
    musicality_weight=1.0,
    alignment_weight=0.16,
    slope=1.0,
    method="CMI-RM's own sigmoid of the difference; the weights have the ratio that its paper fits on Music Arena",
)
# What upstream's model can save, but gives no part in the scores.
_UNUSED = re.compile(
    r"null_\w+_embedding|(single_score_projector|alignment_head|quality_head|category_embeddings)\..*"
    r"|text_module\.model\.(pooler\..*|embeddings\.(position_ids|token_type_ids))|audio_module\.aggregator\..*"
    r"|audio_module\.model\.model\.(cls_token|(linear|rvq|conformer\.pos_conv_embed)\..*)|.*\.num_batches_tracked"
)


def _released_audio_name(name: str) -> str:
    first, _, rest = name.partition(".")
    if first == "proj":
        return f"audio_module.{name}"
    renamed = {"stem": f"conv.conv.{rest}", "linear": f"conv.{name}", "inv_freq": f"conformer.embed_positions.{name}"}
    return "audio_module.model.model." + renamed.get(first, f"conformer.{name}")


def _fill(module: nn.Module, tensors: dict[str, Tensor], released_name: Callable[[str], str]) -> None:
    """What is used is taken out of `tensors`."""
    taken = {}
    for name, placeholder in module.state_dict().items():
        if name.endswith("num_batches_tracked"):  # only training reads this counter
            taken[name] = torch.zeros((), dtype=placeholder.dtype)
            continue
        if (shape := Shapes(tensors)[released_name(name)]) != placeholder.shape:
            raise TinyEvalError(
                f"the tensor {released_name(name)} is {list(shape)}, not {list(placeholder.shape)}; {WRONG_CONFIG}"
            )
        taken[name] = tensors.pop(released_name(name)).to(placeholder.dtype)
    module.load_state_dict(taken, assign=True)
    module.eval().requires_grad_(False)


def _parts(config: Config, tensors: dict[str, Tensor], tokenizer: Tokenizer, identity: str) -> Parts:
    parameters = sum(tensor.numel() for tensor in tensors.values())
    tensors = {name: tensor for name, tensor in tensors.items() if not _UNUSED.fullmatch(name)}
    shapes = Shapes(tensors)
    with torch.device("meta"):
        audio = AudioTower(shapes.under("audio_module.model.model."), shapes["audio_module.proj.weight"][0])
        text = TextTower(shapes.under("text_module."))
        head = Fusion(shapes, config)
    # XLM-R's two index buffers are in no checkpoint, and `TextTower` does not use them.
    text.model.embeddings.position_ids = text.model.embeddings.token_type_ids = None
    _fill(audio, tensors, _released_audio_name)
    _fill(text, tensors, "text_module.{}".format)
    _fill(head, tensors, str)
    if tensors:
        more = f" (and {len(tensors) - 1} more)" if len(tensors) > 1 else ""
        raise TinyEvalError(f"the tensor {min(tensors)}{more} is unexpected; {WRONG_CONFIG}")
    front_end = replace(_FRONT_END, min_seconds=max(0.2, config.pooling["eval"].factor / _FRAMES_PER_SECOND))
    teacher = f"CMI-RM ({parameters / 1e6:.0f} M parameters, checkpoint {identity})"
    manifest = Manifest("cmi-rm", "full", "float", front_end, _CALIBRATION, parameters, [teacher], LICENCE, "verbatim")
    return Parts(audio, text, head, tokenizer, replace(manifest, fingerprint=identity))


@lru_cache(2)
def _tokenizer(path: Path) -> Tokenizer:
    """XLM-R's takes a second to read, and both the plan and the run need it."""
    tokenizer = load_tokenizer(path)
    tokenizer.enable_truncation(512)
    return tokenizer


@contextmanager
def _reading(place: object) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise TinyEvalError(
            f"{place}: the weights are damaged or incomplete ({error}); download them again, or run `git lfs pull`"
        ) from None
    except (TinyEvalError, OSError) as error:
        raise TinyEvalError(f"{place}: cannot be loaded as CMI-RM: {error}") from None


@dataclass(frozen=True)
class Checkpoint:
    """One whose config has been read, but whose weights may still be on the hub."""

    config: Config
    weights: Path | None  # None until `load` downloads them
    tokenizer: Path | None  # None for the hub's
    is_release: bool

    @property
    def _place(self) -> object:
        return self.weights.parent if self.weights else hub.CMI_RM.name

    def _parts(self, tensors: dict[str, Tensor], identity: str) -> Parts:
        tokenizer = _tokenizer(self.tokenizer or hub.CMI_RM_TOKENIZER.download(TOKENIZER_FILE))
        with _reading(self._place):
            return _parts(self.config, tensors, tokenizer, identity)

    def outline(self) -> Parts:
        """The network with no values in it, from the weights' header. It fails wherever `load` would."""
        if self.weights:
            with _reading(self._place), safe_open(self.weights, "pt") as file:
                names = file.keys()
                shapes = {name: file.get_slice(name).get_shape() for name in names}
        else:
            shapes = hub.CMI_RM.tensor_shapes()
        return self._parts({name: torch.empty(shape, device="meta") for name, shape in shapes.items()}, "")

    def load(self) -> Parts:
        weights = self.weights or hub.CMI_RM.download(WEIGHTS_FILE)
        say(f"Loading CMI-RM from {weights.parent}.")
        with _reading(self._place):
            tensors = load_file(weights)
        # Cached labels are found by this, so it covers all that decides a score and must never change.
        identity = digest(file_digest(weights), repr(self.config.pooling), str(self.config.uses_lyrics))[:8]
        return self._parts(tensors, identity)

    def revisions(self, loaded: Parts) -> dict[str, str]:
        """For the bundle's record."""
        downloaded = [hub.CMI_RM] * self.is_release + [hub.CMI_RM_TOKENIZER] * (self.tokenizer is None)
        return {loaded.manifest.name: loaded.manifest.fingerprint} | {one.name: one.revision for one in downloaded}


def locate(path: Path | None) -> Checkpoint:
    """The release on the hub; or a weights file, its folder, or its repository's folder in the hub's cache."""
    if path is None:
        config = hub.CMI_RM.download(CONFIG_FILE)
        with _reading(hub.CMI_RM.name):
            return Checkpoint(read_config(config), hub.CMI_RM.cached(WEIGHTS_FILE), None, is_release=True)
    # In the hub's cache these files are links into blobs/, and must not be resolved: their neighbours would be lost.
    weights = path if path.suffix == ".safetensors" else (path.parent if path.is_file() else path) / WEIGHTS_FILE
    snapshots = sorted(path.glob(f"snapshots/*/{WEIGHTS_FILE}"), key=lambda p: p.parent.name != hub.CMI_RM.revision)
    weights = snapshots[0] if snapshots else weights
    folder = weights.parent.absolute()
    with _reading(weights.parent):
        if not weights.is_file():
            raise TinyEvalError(f"{weights.name} is missing; name the folder that holds it and {CONFIG_FILE}")
        configs = [place / CONFIG_FILE for place in (folder, folder.parent) if (place / CONFIG_FILE).exists()]
        if not configs:
            raise TinyEvalError(
                f"{CONFIG_FILE} is missing, and only it gives the downsampling; put it beside the weights"
            )
        tokenizer = folder / TOKENIZER_FILE if (folder / TOKENIZER_FILE).exists() else None
        return Checkpoint(read_config(configs[0]), weights, tokenizer, folder.name == hub.CMI_RM.revision)


def load(path: Path) -> Parts:
    return locate(path).load()
