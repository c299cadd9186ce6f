"""The two musicnn taggers (Pons and Serra, ISC licence), trained on MagnaTagATune and the Million Song Dataset.

Their weights ship in the author's wheel, which cannot be installed beside a current numpy. It is downloaded,
TensorFlow reads the checkpoints once, and the tensors are kept in the cache.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.mel import mel_filters
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.atomic import atomic
from tiny_eval.model.session import Array

VERSION = "0.1.0"
SAMPLE_RATE = 16_000
_WHEEL_SHA256 = "f38a4890c648c1ddbb141c5d96d2b0a8cfcd36746002d896989f7b88beb65cfa"
_CONVERTED_FILE = "musicnn.safetensors"
_DATA_SETS = {  # with their tags, in the order of the outputs
    "MTT": (
        "guitar, classical, slow, techno, strings, drums, electronic, rock, fast, piano, ambient, beat, violin, "
        "vocal, synth, female, indian, opera, male, singing, vocals, no vocals, harpsichord, loud, quiet, flute, "
        "woman, male vocal, no vocal, pop, soft, sitar, solo, man, classic, choir, voice, new age, dance, male "
        "voice, female vocal, beats, harp, cello, no voice, weird, country, metal, female voice, choral"
    ),
    "MSD": (
        "rock, pop, alternative, indie, electronic, female vocalists, dance, 00s, alternative rock, jazz, "
        "beautiful, metal, chillout, male vocalists, classic rock, soul, indie rock, mellow, electronica, 80s, "
        "folk, 90s, chill, instrumental, punk, oldies, blues, hard rock, ambient, acoustic, experimental, female "
        "vocalist, guitar, hip-hop, 70s, party, country, easy listening, sexy, catchy, funk, electro, heavy metal, "
        "progressive rock, 60s, rnb, indie pop, sad, house, happy"
    ),
}
TAGS = [f"{data_set}/{tag}" for data_set, tags in _DATA_SETS.items() for tag in tags.split(", ")]
_PATCH_FRAMES = 187  # the three seconds that they were trained on
_FRAMES_TOGETHER = 32  # keeps the responses inside the CPU's cache
_USUAL_LEVEL = 0.12  # RMS; students do not hear level, so their teacher should not either


def check_obtainable(cache: Path) -> None:
    if (cache / _CONVERTED_FILE).exists():
        return
    if not find_spec("tensorflow"):
        raise TinyEvalError('reading musicnn once needs TensorFlow; run `pip install ".[musicnn]"`')
    if not find_spec("pip"):
        raise TinyEvalError("fetching musicnn's wheel once needs pip; run `python -m ensurepip`")


def _unpack_wheel(folder: str) -> None:
    options = ["--no-deps", "--only-binary=:all:", "--no-cache-dir", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "download", *options, f"musicnn=={VERSION}"]
    download = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if download.returncode:
        raise TinyEvalError(f"musicnn's wheel could not be downloaded: {download.stderr.strip()}")
    path = next(Path(folder).glob("*.whl"))
    if hashlib.sha256(path.read_bytes()).hexdigest() != _WHEEL_SHA256:
        raise TinyEvalError(f"{path.name}: is not the wheel that its author published; check pip's index")
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(folder)


def _convert(target: Path) -> None:
    check_obtainable(target.parent)
    with tempfile.TemporaryDirectory() as scratch:
        _unpack_wheel(scratch)
        os.environ.setdefault("KERAS_HOME", scratch)  # or importing TensorFlow writes ~/.keras
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        import tensorflow as tf

        tensors: dict[str, Array] = {}
        for data_set in _DATA_SETS:
            reader = tf.compat.v1.train.NewCheckpointReader(f"{scratch}/musicnn/{data_set}_musicnn/")
            names = [name for name in reader.get_variable_to_shape_map() if name.count("/") == 1]
            tensors |= {f"{data_set}/{name}": reader.get_tensor(name) for name in names}
    with atomic(target) as path:
        save_file(tensors, path)


def _best_band(patches: Tensor, kernel: Tensor) -> Tensor:
    """The highest response: [batch, time, bands] and [height, width, channels] -> [batch, channels, time].

    A convolution over bands is a product of their Fourier transforms, which for kernels this wide takes half the time.
    """
    (height, width, channels), bands = kernel.shape, patches.shape[2]
    # A row for each bin's real part, then one for its imaginary part: [bands + 2, batch * time, 2 * height].
    spectra = torch.view_as_real(torch.fft.rfft(patches)).unfold(1, height, 1).flatten(0, 1).flatten(2)
    spectra = spectra.transpose(0, 1).repeat_interleave(2, dim=0)
    real, imaginary = torch.view_as_real(torch.fft.rfft(kernel, bands, dim=1)).transpose(0, 1).unbind(-1)
    weights = torch.cat([real, imaginary, -imaginary, real], dim=1).reshape(-1, 2 * height, channels)
    units = torch.view_as_complex(torch.eye(bands + 2, device=patches.device).unflatten(1, (-1, 2)))
    inverse = torch.fft.irfft(units)[:, : bands - width + 1].T
    best = [(inverse @ (part @ weights).flatten(1)).amax(dim=0) for part in spectra.split(_FRAMES_TOGETHER, dim=1)]
    return torch.cat(best).view(len(patches), -1, channels).mT


class Musicnn:
    def __init__(self, cache: Path, device: torch.device, dtype: torch.dtype) -> None:
        if not (path := cache / _CONVERTED_FILE).exists():
            _convert(path)
        self._tensors = load_file(path, str(device))
        self._dtype = dtype
        filters = mel_filters(FrontEnd(SAMPLE_RATE, fft_size=512, mel_bands=96, mel_scale="slaney"))
        self._filters = torch.tensor(filters, dtype=torch.float32, device=device)

    def label(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """A waveform -> tag logits [100] and both penultimate layers [400], averaged over 3 s patches."""
        samples = samples.repeat(-(-3 * SAMPLE_RATE // len(samples)))
        samples = samples * (_USUAL_LEVEL / (samples.square().mean().sqrt() + 1e-6))
        window = torch.hann_window(512, device=samples.device)
        power = torch.stft(samples, 512, 256, window=window, return_complex=True).abs().square().T
        mel = torch.log10(10_000 * power @ self._filters + 1)
        starts = torch.linspace(0, len(mel) - _PATCH_FRAMES, round(len(mel) / _PATCH_FRAMES)).long()
        patches = torch.stack([mel[start : start + _PATCH_FRAMES] for start in starts])[:, None]
        logits, embeddings = zip(*(self._network(data_set, patches) for data_set in _DATA_SETS), strict=True)
        return torch.cat(logits, dim=1).mean(dim=0), torch.cat(embeddings, dim=1).mean(dim=0)

    def _network(self, data_set: str, patches: Tensor) -> tuple[Tensor, Tensor]:
        def tensor(layer: str, index: int, name: str) -> Tensor:
            return self._tensors[f"{data_set}/{layer}{f'_{index}' if index else ''}/{name}"]

        def norm(index: int, values: Tensor) -> Tensor:
            names = ("moving_mean", "moving_variance", "gamma", "beta")
            mean, variance, gain, shift = (tensor("batch_normalization", index, name) for name in names)
            return F.batch_norm(values, mean, variance, gain, shift, eps=1e-3)

        def block(index: int, values: Tensor) -> Tensor:
            """[batch, 1, time, bands] -> [batch, channels, time]: convolve, rectify, normalise, take the best band."""
            kernel = tensor("conv2d", index, "kernel")[:, :, 0]  # [time, bands, channels]
            height, width = kernel.shape[:2]
            # The rectifier and the norm are monotonic, so the best band can be picked before them, on far fewer values.
            sign = tensor("batch_normalization", index + 1, "gamma").sign()
            padded = F.pad(values[:, 0], (0, 0, (height - 1) // 2, height // 2))
            if 1 < width < padded.shape[2]:
                best = _best_band(padded, kernel * sign)
            else:  # the kernel spans one band or all of them
                rows = padded.unflatten(2, (-1, width)).transpose(1, 2).contiguous().permute(0, 3, 1, 2)
                weights = (kernel * sign).permute(2, 1, 0)[:, :, None].contiguous(memory_format=torch.channels_last)
                best = F.conv2d(rows.to(self._dtype), weights.to(self._dtype)).permute(0, 2, 3, 1).amax(dim=1).mT
            return norm(index + 1, (best * sign[:, None] + tensor("conv2d", index, "bias")[:, None]).relu())

        def dense(index: int, values: Tensor) -> Tensor:
            return F.linear(values, tensor("dense", index, "kernel").T, tensor("dense", index, "bias"))

        normalised = norm(0, patches)
        features = [torch.cat([block(index, normalised) for index in range(5)], dim=1)]
        for index in (5, 6, 7):
            output = block(index, features[-1].mT[:, None])
            features.append(output if index == 5 else output + features[-1])
        stacked = torch.cat(features, dim=1)
        pooled = torch.stack([stacked.amax(dim=2), stacked.mean(dim=2)], dim=2).flatten(1)
        embedding = norm(10, dense(0, norm(9, pooled)).relu())
        return dense(1, embedding), embedding
