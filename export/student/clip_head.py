"""The part of a distilled student's head that scores a clip as a whole, where the rest takes a mean over windows.

It is CMI-RM's own head in miniature: the audio attends to the prompt, the lyrics, the reference and the whole clip,
and a longer one of those draws more attention, as it does there by having more tokens.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

COMPONENTS = 32  # of the teacher's audio embedding, which is all that this hears of a window
_WIDTH = 64
_HEADS = 4
_TOKENS_PER_SECOND = 6.0  # CMI-RM's, after pooling; a start for a learned bias
_TEXT_GAIN = 3.0  # brings a text's vector towards the size of the audio's components
_TEXT_DROPOUT = 0.3  # or each prompt of the training data is learned by heart
LENGTH_FEATURES = 10  # overlapping bumps over the log of a text's length, from 1 to 100 tokens


class Streams(NamedTuple):
    """Beside the clip's own windows, what there is to attend to. Each has a row for each clip; what is absent is 0."""

    prompt: Tensor  # [clips, text width], the sum of its token vectors
    lyrics: Tensor  # the same
    reference: Tensor  # [clips, audio width], the mean of its window vectors
    lengths: Tensor  # [clips, 4]: the tokens of the prompt and lyrics, and the seconds of the reference and the clip


class ClipHead(nn.Module):
    """At first it changes no score."""

    projection: Tensor
    centre: Tensor
    shortest: Tensor
    longest: Tensor

    def __init__(self, audio_width: int, text_width: int) -> None:
        super().__init__()
        self.register_buffer("projection", torch.zeros(audio_width, COMPONENTS))
        self.register_buffer("centre", torch.zeros(audio_width))
        # Of `Streams.lengths` in training. A length beyond them counts as the nearest that was seen.
        self.register_buffer("shortest", torch.zeros(4))
        self.register_buffer("longest", torch.ones(4))
        self.value, self.query = nn.Linear(COMPONENTS, _WIDTH), nn.Linear(COMPONENTS, _WIDTH)
        widths = text_width + LENGTH_FEATURES, text_width + LENGTH_FEATURES, COMPONENTS, COMPONENTS
        self.keys_and_values = nn.ModuleList(nn.Linear(width, 2 * _WIDTH) for width in widths)
        self.attention_bias = nn.Parameter(torch.tensor([1, 1, *[_TOKENS_PER_SECOND] * 2]).log().repeat(_HEADS, 1))
        # Zero, so that it stays without effect if no clip in training has two windows.
        self.from_spread = nn.Parameter(torch.zeros(COMPONENTS, _WIDTH))
        self.hidden = nn.Sequential(nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH), nn.GELU())
        self.output = nn.Linear(2 * _WIDTH, 2)
        self.window_share = nn.Parameter(torch.ones(2))  # how much of the mean over windows stays in each score
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)
        self.eval()

    @torch.no_grad()
    def rescale(self, scale: Tensor, offset: Tensor) -> None:
        """Follow the scores that it is given, which become `scale` times what they were, plus `offset`."""
        self.output.weight.mul_(scale[:, None])
        self.output.bias.mul_(scale).add_(offset * (1 - self.window_share))

    @torch.no_grad()
    def weaken(self, share: float) -> None:
        """Move its scores that share of the way back to the ones that it is given."""
        self.window_share.lerp_(torch.ones_like(self.window_share), share)
        for parameter in self.output.parameters():
            parameter.mul_(1 - share)

    def components(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) @ self.projection

    def text_features(self, total: Tensor, tokens: Tensor, counted: Tensor) -> Tensor:
        """[clips, width + LENGTH_FEATURES], from the sum of a text's token vectors and their number.

        The text is read as if it had `counted` tokens with the same mean.
        """
        scale = _TEXT_GAIN * counted / tokens.clamp(min=1) / (counted + 1) ** 0.75
        meaning = F.dropout(total * scale[:, None], _TEXT_DROPOUT, self.training)
        peaks = torch.linspace(0, math.log(100), LENGTH_FEATURES, device=tokens.device)
        return torch.cat([meaning, (-4 * (counted[:, None].clamp(1, 100).log() - peaks).square()).exp()], dim=1)

    def forward(self, scores: Tensor, heard: Tensor, vectors: Tensor, shares: Tensor, streams: Streams) -> Tensor:
        """New `scores` [n, 2] for the vectors `heard` [n, width]: each clip's mean, or the windows of a single clip.

        `vectors` [windows, width] are the windows of all clips, and `shares` [clips, windows] their weights in each.
        """
        windows = self.components(vectors)
        mean = shares @ windows
        spread = shares @ (windows - (shares > 0).to(mean.dtype).T @ mean).abs()
        lengths = streams.lengths.maximum(self.shortest).minimum(self.longest)
        inputs = (
            self.text_features(streams.prompt, streams.lengths[:, 0], lengths[:, 0]),
            self.text_features(streams.lyrics, streams.lengths[:, 1], lengths[:, 1]),
            self.components(streams.reference),
            mean,
        )
        both = torch.stack([layer(stream) for layer, stream in zip(self.keys_and_values, inputs, strict=True)], dim=2)
        keys, values = both.reshape(-1, 2, _HEADS, _WIDTH // _HEADS, len(inputs)).unbind(1)
        audio = self.components(heard)
        logits = (self.query(audio).reshape(-1, _HEADS, _WIDTH // _HEADS, 1) * keys).sum(dim=2)
        logits = logits / math.sqrt(_WIDTH // _HEADS) + self.attention_bias + (lengths[:, None] + 1e-9).log()
        attended = (logits.softmax(dim=2)[:, :, None] * values).sum(dim=3).flatten(1)
        state = F.layer_norm(self.value(audio) + 2 * attended + spread @ self.from_spread, (_WIDTH,))
        return self.window_share * scores + self.output(torch.cat([state, self.hidden(state)], dim=1))
