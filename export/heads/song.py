"""Train the song-level head: its detectors of level jumps and glitches, then its verdict on the whole song."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy import linalg
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.export.heads.dataset import Track
from tiny_eval.export.student import song_head
from tiny_eval.export.student.song_head import SongHead
from tiny_eval.export.trainer import fit
from tiny_eval.model.audio_encoder import POWER_SECONDS, Encoding
from tiny_eval.model.song import FLAW_KINDS

_BATCH = 512
_STEPS = 1500
_COLLAGES_PER_SONG = 2
_NEIGHBOURS = 30
_GLITCH_SECONDS = 0.9  # a window with less of a blast than this teaches nothing
# How many times worse a false alarm is than a miss, as log odds. A song has many windows that could raise one.
_WINDOW_CAUTION = 1.0
_SONG_CAUTIONS = (-2.0, 0.0, 0.0)  # real songs lie far further from a loop than the least plain loops do from a song


class _Song(NamedTuple):
    windows: Tensor
    weights: Tensor
    window_levels: Tensor

    @classmethod
    def of(cls, encoding: Encoding) -> "_Song":
        audio, summaries, weights, powers = map(torch.tensor, encoding.head_inputs().values())
        return cls(song_head.window_features(audio, summaries), weights, song_head.levels(powers))

    @property
    def level(self) -> Tensor:
        return song_head.in_order(self.window_levels, self.weights)

    def part(self, first: int, count: int) -> "_Song":
        return _Song(*(values[first : first + count] for values in self))


def _fit_classifier(title: str, network: nn.Sequential, inputs: Tensor, labels: Tensor, noise: float) -> None:
    """`labels` [examples, outputs] are 0, 1, or NaN for unknown. `noise` is in deviations of each input."""
    spread = noise * inputs.std(dim=0)

    def loss(rng: Generator) -> Tensor:
        rows = rng.integers(len(inputs), size=_BATCH)
        logits, truth = network(inputs[rows] + spread * torch.randn(_BATCH, len(spread))), labels[rows]
        error = F.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), (~truth.isnan()).float())
        return error + 5e-5 * sum(weight.square().sum() for weight in network.parameters() if weight.dim() > 1)

    fit(title, network.train(), loss, min(_STEPS, len(inputs)), 1e-2)


def _jump_examples(tracks: list[Track], rng: Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Of the blocks without a jump, those where the level changes most, and a few others."""
    for item in tracks:
        version = item.versions["level_jump"]
        level = _Song.of(version.encoding).level
        blocks = ((version.marks[:, 0] - version.encoding.spans[0][0]) / POWER_SECONDS).astype(int)
        found = song_head.jump_features(level)[blocks[(blocks >= 0) & (blocks < len(level) - 2)]].repeat(2, 1)
        clean = song_head.jump_features(_Song.of(item.encoding).level)
        clean = torch.cat(
            [clean[clean[:, song_head.MEAN_OVER_A_SECOND].topk(30).indices], clean[rng.integers(len(clean), size=20)]]
        )
        yield torch.cat([found, clean]), torch.cat([torch.ones(len(found), 1), torch.zeros(len(clean), 1)])


def _glitch_examples(tracks: list[Track]) -> Iterator[tuple[Tensor, Tensor]]:
    for item in tracks:
        encodings = [(item.encoding, np.zeros((0, 2)))]
        if item.versions:
            encodings.append((item.versions["glitch"].encoding, item.versions["glitch"].marks))
            # So that one flaw is not named twice.
            encodings += [(item.versions[name].encoding, np.zeros((0, 2))) for name in ("level_jump", "collage")]
        for encoding, marks in encodings:
            song, spans = _Song.of(encoding), np.array(encoding.spans)
            overlaps = np.minimum(spans[:, 1:], marks[:, 1]) - np.maximum(spans[:, :1], marks[:, 0])
            hit = torch.tensor(overlaps.max(axis=1, initial=0))
            if (clean := (hit == 0).float()).sum() < 1 + (not len(marks)):
                continue
            rest = clean @ song.windows - clean[:, None] * song.windows
            context = rest / (clean.sum() - clean).clamp(min=1)[:, None]
            features = song_head.glitch_features(song.windows, context, song.window_levels, song.level.mean())
            kept = (hit > _GLITCH_SECONDS) | ((hit == 0) & (clean.sum() > 1))
            yield features[kept], (hit[kept, None] > 0).float()


def _songs(tracks: list[Track], rng: Generator) -> Iterator[tuple[_Song, list[float]]]:
    """Each with its labels for the first three FLAW_KINDS."""
    for item in tracks:
        whole, count = _Song.of(item.encoding), len(item.encoding.frames)
        yield whole, [0, 0, 0]
        for length in rng.integers(3, 10, size=3 * (count > 4)):
            yield whole.part(int(rng.integers(max(1, count - length))), int(length)), [0, 0, 0]
        for name, version in item.versions.items():
            yield _Song.of(version.encoding), [float(name == kind) for kind in FLAW_KINDS[:3]]


def _collages(tracks: list[Track], rng: Generator) -> Iterator[tuple[_Song, list[float]]]:
    """Further collages, which cost no encoding: whole windows of other songs, often from one source, at one level."""
    songs = [_Song.of(item.encoding) for item in tracks]
    for first in rng.integers(len(songs), size=_COLLAGES_PER_SONG * len(songs)):
        reach = rng.choice([_NEIGHBOURS, len(songs)])  # rows of one source lie together
        steps = np.resize(rng.permutation(reach)[: rng.choice([3, 4, 9, 9])], rng.integers(4, 10))  # some songs return
        chosen = [songs[(first + step) % len(songs)] for step in steps]
        pieces = [song.part(int(rng.integers(len(song.weights) - 1)), 1) for song in chosen]
        windows, weights, levels = map(torch.cat, zip(*pieces, strict=True))
        levels = levels - levels.amax(dim=1, keepdim=True) - torch.tensor(rng.uniform(0, 0.2, (len(levels), 1))).float()
        yield _Song(windows, weights, levels - levels.max()), [0, 1, 0]


def _scatter(encodings: Iterable[Encoding]) -> Tensor:
    """The mean covariance of one clip's windows."""
    songs = [_Song.of(encoding).windows.double() for encoding in encodings]
    differences = torch.cat([(windows - windows.mean(dim=0)) / len(windows) ** 0.5 for windows in songs])
    return differences.T @ differences / len(songs)


def _discriminants(wide: Tensor, narrow: Tensor, count: int) -> Tensor:
    """Fisher's directions, along which the first scatter most exceeds the second, [width, count]."""
    shrunk = narrow + narrow.diagonal().mean() * torch.eye(len(narrow))
    return torch.tensor(linalg.eigh(wide, shrunk)[1][:, -count:]).float() / count**0.5


def train_song_head(tracks: list[Track], seed: int) -> SongHead:
    """`tracks` have two windows or more."""
    torch.manual_seed(seed)
    head, rng = SongHead(_Song.of(tracks[0].encoding).windows.shape[1]), np.random.default_rng(seed)
    long = [item for item in tracks if item.versions]
    songs = _scatter(item.encoding for item in long)
    collages, loops = (_scatter(t.versions[name].encoding for t in long) for name in ("collage", "repetition"))
    count = head.projections.shape[2]
    head.projections = torch.stack([_discriminants(collages, songs, count), _discriminants(songs, loops, count)])
    for title, network, examples, noise in (
        ("Training on level jumps", head.jumps, _jump_examples(long, rng), 0.05),
        ("Training on glitches", head.glitches, _glitch_examples(tracks), 0.5),
    ):
        inputs, labels = map(torch.cat, zip(*examples, strict=True))
        _fit_classifier(title, network, inputs, labels, noise)
    features, verdicts = [], []
    with torch.no_grad():
        head.glitches.get_parameter("3.bias").sub_(_WINDOW_CAUTION)
        for song, verdict in chain(_songs(tracks, rng), _collages(long, rng)):
            jumps = head.jumps(song_head.jump_features(level := song.level))[:, 0]
            glitches = head.glitch_logits(song.windows, song.window_levels, level)
            features.append(head.song_features(song.windows, song.weights, level, jumps, glitches))
            verdicts.append(verdict)
    _fit_classifier("Training on whole songs", head.whole, torch.stack(features), torch.tensor(verdicts).float(), 0.05)
    with torch.no_grad():
        head.whole.get_parameter("3.bias").sub_(torch.tensor(_SONG_CAUTIONS))
    return head.eval()
