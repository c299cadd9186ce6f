"""Audiobox Aesthetics (facebook/audiobox-aesthetics, CC BY 4.0), on transformers' WavLM.

Its own package needs torchaudio, which does not load beside the CPU build of torch.
"""

import json
import re

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import WavLMConfig, WavLMModel
from transformers.models.wavlm.modeling_wavlm import WavLMAttention

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.export import hub
from tiny_eval.export.teachers.int8 import set_precision

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 10 * SAMPLE_RATE
AXES = ("CE", "CU", "PC", "PQ")  # enjoyment, usefulness, complexity, production quality
WIDTH = 768
# How its own package cuts a clip.
FRONT_END = FrontEnd(
    sample_rate=SAMPLE_RATE,
    resampler="soxr",
    downmix="mean",
    silence_db=None,
    min_seconds=0,
    last_window="short",
    hop=1,
)

_HEADS = 12
_WINDOW_PATCHES = WINDOW_SAMPLES // 5 - 1  # outputs of the first convolution
_PATCHES_PER_FRAME, _PATCHES_HEARD = 64, 79  # from one frame to the next, and under one frame
_LARGE_CONVOLUTIONS = 3  # the later ones are little of the work, and much of the error in int8
_FRAMES_TOGETHER = 25  # keeps the first layers' outputs inside the CPU's cache
_WAVLM_NAMES = {
    r"^wavlm_model\.": "wavlm.",
    r"conv_layers\.(\d)\.0\.": r"conv_layers.\1.conv.",
    r"conv_layers\.0\.2\.": "conv_layers.0.layer_norm.",
    r"^wavlm\.layer_norm": "wavlm.feature_projection.layer_norm",
    r"post_extract_proj": "feature_projection.projection",
    r"mask_emb": "masked_spec_embed",
    r"pos_conv\.0\.weight_g": "pos_conv_embed.conv.parametrizations.weight.original0",
    r"pos_conv\.0\.weight_v": "pos_conv_embed.conv.parametrizations.weight.original1",
    r"pos_conv\.0\.": "pos_conv_embed.conv.",
    r"self_attn_layer_norm": "layer_norm",
    r"self_attn\.": "attention.",
    r"grep_linear": "gru_rel_pos_linear",
    r"grep_a": "gru_rel_pos_const",
    r"relative_attention_bias": "rel_attn_embed",
    r"fc1": "feed_forward.intermediate_dense",
    r"fc2": "feed_forward.output_dense",
}


def _renamed(key: str) -> str:
    for pattern, replacement in _WAVLM_NAMES.items():
        key = re.sub(pattern, replacement, key)
    return key


def _axis_head() -> nn.Sequential:
    hidden = [(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU()) for _ in range(4)]
    return nn.Sequential(*(module for layer in hidden for module in layer), nn.Linear(WIDTH, 1))


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


class Audiobox(nn.Module):
    """The released network, with its encoder in `dtype`, which may be int8. Downloads the weights on first use.

    Unless `pretrained`, its weights are random: it can then be timed before that download.
    """

    def __init__(self, dtype: torch.dtype = torch.float32, pretrained: bool = True) -> None:
        super().__init__()
        self.wavlm = WavLMModel(WavLMConfig())
        self.layer_weights = nn.ParameterDict({axis: torch.zeros(13) for axis in AXES})
        self.proj_layer = nn.ModuleDict({axis: _axis_head() for axis in AXES})
        if pretrained:
            weights = load_file(hub.AUDIOBOX.download(hub.WEIGHTS_FILE))
            self.load_state_dict({_renamed(key): value for key, value in weights.items()})
        self.scales = json.loads(hub.AUDIOBOX.download("config.json").read_bytes())["target_transform"]
        self.eval().requires_grad_(False)
        nn.utils.parametrize.remove_parametrizations(self.wavlm.encoder.pos_conv_embed.conv, "weight")
        # With the channels last in memory, a convolution's input is a run of adjacent values.
        kernels = [layer.conv.weight.mT.flatten(1) for layer in self.wavlm.feature_extractor.conv_layers[1:]]
        self.convolutions = nn.ModuleList(map(_linear, kernels))
        small = [*self.convolutions[_LARGE_CONVOLUTIONS:], self.wavlm.feature_projection.projection]
        set_precision(self.convolutions, dtype, small)
        set_precision(self.wavlm, dtype, small)

    def forward(self, windows: Tensor) -> Tensor:
        """Whole windows [batch, WINDOW_SAMPLES] -> scores [batch, AXES], by transformers' own forward pass."""
        layers = self.wavlm(windows.to(self.wavlm.dtype), output_hidden_states=True).hidden_states
        return self._rate(torch.stack([layer.float().mean(dim=1) for layer in layers], dim=1))

    def label(self, window: Tensor) -> tuple[Tensor, Tensor]:
        """One window of up to 10 s -> scores [AXES] and the layers' mean at 50 Hz [frames, WIDTH].

        The arithmetic of `forward`, arranged as plain matrix products: labelling bounds the size of the corpus,
        and this takes a fifth less time in bf16. A short window is scored as upstream's zero padding and mask score it.
        """
        encoder = self.wavlm.encoder
        hidden, _ = self.wavlm.feature_projection(self._conv_frames(window))
        hidden = encoder.layer_norm(hidden + encoder.pos_conv_embed(hidden[None])[0])
        position_bias = encoder.layers[0].attention.compute_bias(len(hidden), len(hidden)).contiguous()
        layers = [hidden]
        for layer in encoder.layers:
            hidden = layer.layer_norm(hidden + _attend(layer.attention, hidden, position_bias))
            hidden = layer.final_layer_norm(hidden + layer.feed_forward(hidden))
            layers.append(hidden)
        stacked = torch.stack(layers)
        return self._rate(stacked.mean(dim=1, dtype=torch.float32)[None])[0], stacked.mean(dim=0).float()

    def _conv_frames(self, window: Tensor) -> Tensor:
        first, *rest = self.wavlm.feature_extractor.conv_layers
        # A frame spans 400 samples and starts every 320. Upstream keeps each one that starts before the padding.
        length = min(WINDOW_SAMPLES, -(-len(window) // 320) * 320 + 80)
        patches = F.pad(window, (0, length - len(window))).unfold(0, 10, 5)
        # The first layer is normalised over time. Its statistics follow from the patches' own,
        # so the norm folds into the weights and saves three passes over 16 M values.
        weight = first.conv.weight[:, 0].float()
        mean = weight @ patches.sum(dim=0) / _WINDOW_PATCHES
        variance = (weight @ (patches.T @ patches) * weight).sum(dim=1) / _WINDOW_PATCHES - mean**2
        gain = first.layer_norm.weight * (variance + first.layer_norm.eps).rsqrt()
        weight, bias = weight * gain[:, None], first.layer_norm.bias - mean * gain
        frames, step = [], _FRAMES_TOGETHER * _PATCHES_PER_FRAME
        for start in range(0, len(patches) - _PATCHES_HEARD + 1, step):
            block = patches[start : start + step + _PATCHES_HEARD - _PATCHES_PER_FRAME]
            hidden = F.gelu(F.linear(block, weight, bias).to(self.wavlm.dtype))
            for layer, convolution in zip(rest, self.convolutions, strict=True):
                runs = hidden.flatten().unfold(0, layer.conv.weight[0].numel(), 2 * hidden.shape[1])
                hidden = F.gelu(convolution(runs))
            frames.append(hidden)
        return torch.cat(frames)

    def _rate(self, layers: Tensor) -> Tensor:
        """Time-averaged layer outputs [batch, 13, WIDTH] -> scores from 1 to 10 [batch, AXES]."""
        scores = []
        for axis in AXES:
            pooled = F.normalize(self.layer_weights[axis].softmax(0) @ layers, dim=-1)
            scores.append(self.proj_layer[axis](pooled) * self.scales[axis]["std"] + self.scales[axis]["mean"])
        return torch.cat(scores, dim=-1)


def _attend(attention: WavLMAttention, hidden: Tensor, position_bias: Tensor) -> Tensor:
    """WavLM's attention with gated relative positions; `hidden` is [frames, WIDTH]."""

    def by_head(values: Tensor) -> Tensor:
        return values.unflatten(1, (_HEADS, -1)).transpose(0, 1)

    first, second = attention.gru_rel_pos_linear(by_head(hidden)).unflatten(-1, (2, 4)).sum(-1).sigmoid().chunk(2, -1)
    gate = first * (second * attention.gru_rel_pos_const[0] - 1) + 2
    query, key, value = (by_head(linear(hidden)) for linear in (attention.q_proj, attention.k_proj, attention.v_proj))
    logits = (gate * position_bias).baddbmm_(query, key.mT, alpha=attention.scaling)
    return attention.out_proj((logits.softmax(dim=-1) @ value).transpose(0, 1).flatten(1))
