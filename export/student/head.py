"""The head: window vectors, a prompt, lyrics and a reference in; musicality, alignment and tags out."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tiny_eval.export.student.attributes import TRAITS, AttributeHead
from tiny_eval.export.student.clip_head import ClipHead, Streams

_VAGUENESS = 0.4  # a prompt whose vector is this short says little, and counts for little
_LYRICS_MEANING = 0.1  # what words say about a song's style, beside what the prompt says
# Training's wide margins make flaws easy to learn. Half of them orders held-out pairs as well, with fewer false alarms.
_PENALTY_SHARE = 0.5
USUAL_PROMPTS = 384
_HUB_SHARPNESS = 10.0
_FUSION_GAIN = 3.0  # brings unit vectors' small entries towards the size of the audio vector's


def normalize(vectors: Tensor, softness: float = 1e-3) -> Tensor:
    return vectors / (vectors.square().sum(dim=-1, keepdim=True) + softness**2).sqrt()


def pool_tokens(token_vectors: Tensor) -> Tensor:
    """[..., tokens, width] -> [..., width], of length below 1."""
    return normalize(token_vectors.sum(dim=-2), _VAGUENESS)


class Conditioning(NamedTuple):
    """What a clip was asked to be. What is absent is zero."""

    prompt: Tensor  # [..., width]
    lyrics: Tensor  # [..., width]
    has_lyrics: Tensor  # [..., 1]
    reference: Tensor  # [..., width], a style


class Head(nn.Module):
    """Alignment is the cosine between a clip's style and what was asked.

    A distilled student also has `fusion`, which corrects each window's scores, and `clip`, which corrects their mean.
    """

    usual_prompts: Tensor
    usual_hubness: Tensor

    def __init__(self, audio_width: int, text_width: int, tags: int, fusion: int) -> None:
        super().__init__()
        self.attributes = AttributeHead(audio_width)
        self.style = nn.Linear(TRAITS, text_width)
        self.tags = nn.Linear(TRAITS, tags)
        self.alignment_weights = nn.Parameter(torch.ones(3))  # prompt, reference, voice
        self.score_scale = nn.Parameter(torch.ones(2))
        self.score_offset = nn.Parameter(torch.zeros(2))
        self.register_buffer("usual_prompts", torch.zeros(USUAL_PROMPTS, text_width))
        self.register_buffer("usual_hubness", torch.zeros(1))
        self.fusion: nn.Sequential | None = None
        if fusion:
            self.add_fusion(fusion)
        self.clip: ClipHead | None = None
        self.register_load_state_dict_pre_hook(Head._make_room)

    def _make_room(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        """Weights that hold a clip head get one to be loaded into."""
        if self.clip is None and f"{prefix}clip.projection" in state:
            self.clip = ClipHead(self.attributes.linear.in_features, self.style.out_features)

    def add_fusion(self, width: int) -> None:
        inputs = self.attributes.linear.in_features + 5 * self.style.out_features + 1
        self.fusion = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 2, bias=False))
        nn.init.zeros_(self.fusion.get_parameter("2.weight"))

    @torch.no_grad()
    def rescale(self, scale: Tensor, offset: Tensor) -> None:
        """Make both scores `scale` times what they were, plus `offset`."""
        self.score_scale.mul_(scale)
        self.score_offset.mul_(scale).add_(offset)
        if self.fusion:
            self.fusion.get_parameter("2.weight").mul_(scale[:, None])
        if self.clip:
            self.clip.rescale(scale, offset)

    def style_of(self, vectors: Tensor) -> Tensor:
        return self.style(self.attributes(vectors).traits)

    def hubness(self, styles: Tensor) -> Tensor:
        """Unit styles [n, width] -> [n]. Some music lies near many prompts, so lying near this one says less of it."""
        return (_HUB_SHARPNESS * styles @ self.usual_prompts.T).logsumexp(dim=1) / _HUB_SHARPNESS - self.usual_hubness

    def score_windows(self, vectors: Tensor, style: Tensor, conditioning: Conditioning) -> Tensor:
        """Window vectors [n, audio width] of a clip or clips with that `style` -> musicality and alignment [n, 2]."""
        predicted, style = self.attributes(vectors), normalize(style)
        fit, likeness = (
            style * (conditioning.prompt + _LYRICS_MEANING * conditioning.lyrics),
            style * conditioning.reference,
        )
        voice = conditioning.has_lyrics * (2 * predicted.voice.sigmoid() - 1)
        musicality, weights = predicted.aesthetics[:, -1] - _PENALTY_SHARE * predicted.penalty, self.alignment_weights
        prompted = fit.sum(dim=-1) - conditioning.prompt.square().sum(dim=-1) * self.hubness(style)
        alignment = weights[0] * prompted + weights[1] * likeness.sum(dim=-1) + weights[2] * voice[:, 0]
        scores = torch.stack([musicality, alignment], dim=1) * self.score_scale + self.score_offset
        if self.fusion is None:
            return scores
        context = (*(_FUSION_GAIN * part for part in conditioning), _FUSION_GAIN**2 * fit, _FUSION_GAIN**2 * likeness)
        parts = [part.expand(vectors.shape[0], -1) for part in (vectors, *context)]
        return scores + self.fusion(torch.cat(parts, dim=1))

    def forward(
        self,
        audio: Tensor,
        audio_weights: Tensor,
        reference: Tensor,
        reference_weights: Tensor,
        prompt: Tensor,
        lyrics: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One clip -> scores [2], window scores [windows, 2] and tags. The last four inputs may be empty."""

        def padded(sequence: Tensor) -> Tensor:
            """A row of zeros changes no sum, and spares the runtime empty tensors."""
            return torch.cat([sequence, sequence.new_zeros(1, *sequence.shape[1:])])

        def mean(values: Tensor, weights: Tensor) -> Tensor:
            return (values * weights[:, None]).sum(dim=0, keepdim=True) / (weights.sum() + 1e-9)

        has_lyrics = padded(torch.ones_like(lyrics[:, :1])).amax(dim=0, keepdim=True)
        likeness = normalize(mean(self.style_of(padded(reference)), padded(reference_weights)))
        conditioning = Conditioning(
            pool_tokens(padded(prompt))[None], pool_tokens(padded(lyrics))[None], has_lyrics, likeness
        )
        predicted, styles = self.attributes(audio), self.style_of(audio)
        scores = mean(self.score_windows(audio, mean(styles, audio_weights), conditioning), audio_weights)
        tags = self.tags(mean(predicted.traits, audio_weights)).sigmoid()
        others = mean(torch.cat([predicted.voice.sigmoid(), predicted.tempo.softmax(dim=-1)], dim=1), audio_weights)
        window_scores = self.score_windows(audio, styles, conditioning)
        if self.clip:
            amounts = torch.ones_like(prompt[:, 0]), torch.ones_like(lyrics[:, 0]), reference_weights, audio_weights
            streams = Streams(
                padded(prompt).sum(dim=0, keepdim=True),
                padded(lyrics).sum(dim=0, keepdim=True),
                mean(padded(reference), padded(reference_weights)),
                torch.stack([padded(amount).sum() for amount in amounts])[None],
            )
            shares = audio_weights[None] / audio_weights.sum()
            both = self.clip(
                torch.cat([scores, window_scores]), torch.cat([shares @ audio, audio]), audio, shares, streams
            )
            scores, window_scores = both[:1], both[1:]
        return scores[0], window_scores, torch.cat([tags, others], dim=1)[0]
