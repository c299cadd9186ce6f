"""The song-level head: a song's window embeddings and levels in; the charge and the time of each kind of flaw out.

Its arrays are tiny, so its time goes by the number of operations. Features are therefore computed side by side.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.model.audio_encoder import POWER_SECONDS

_INPUTS_PER_UNIT = 24  # a smaller student has a smaller head
_RANGE_DB = 60  # below the song's loudest moment, level is not told apart
_JUMP_HORIZONS = (1, 2, 4, 8, 16)  # blocks of POWER_SECONDS on each side of a moment
MEAN_OVER_A_SECOND = _JUMP_HORIZONS.index(4)  # among the jump features
_JUMPS_COUNTED = 4
_BLAST_BLOCKS = 4
_LOOP_LAGS = (12, 148)  # blocks: 3 to 37 s. Of a loop's multiples, one falls near a whole number of blocks
_LEAST_OVERLAP = 40  # blocks
_LOOP_BLOCKS = 960  # four minutes show a loop as well as an hour does, in less memory
JUMP_FEATURES = 3 * len(_JUMP_HORIZONS) + 2
LEVEL_FEATURES = 4
SONG_FEATURES = 3 * 9 + 8 + _JUMPS_COUNTED
# In the order of FLAW_KINDS. A loop of a song's best part gains up to about 1.5 in musicality, and a collage that draws
# on better songs more, so their charges must be larger than that.
_FULL_CHARGES = (2.0, 2.5, 0.8, 0.8)
_LOGITS_TO_FULL_CHARGE = 2.0  # the charge begins where a flaw is likelier than not
_REPEATING_STYLE_LOGITS = 8.0  # techno that merely repeats stays under this; one passage over and over does not


def _network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def window_features(audio: Tensor, summaries: Tensor) -> Tensor:
    """[windows, width]. The root evens out channels that are seldom active and channels that always are."""
    return torch.cat([audio, summaries], dim=1).clamp(min=0).sqrt()


def levels(powers: Tensor) -> Tensor:
    """Mean squares [windows, blocks] -> levels under the loudest, in units of 20 dB."""
    return (powers / (powers.max() + 1e-20) + 10 ** (-_RANGE_DB / 10)).log10() / 2


def in_order(window_levels: Tensor, weights: Tensor) -> Tensor:
    """[windows, blocks] -> [blocks of the whole song], without what the last window repeats of the one before."""
    blocks = torch.arange(window_levels.shape[1])
    return window_levels[window_levels.shape[1] - blocks <= weights[:, None] / POWER_SECONDS + 0.5]


def _jump_kernels() -> tuple[Tensor, Tensor]:
    """What follows a block less what precedes it: for means of the level, and for its running tops and bottoms."""
    reach = _JUMP_HORIZONS[-1]
    means, extremes = (
        torch.zeros(len(_JUMP_HORIZONS), 1, 2 * reach + 1),
        torch.zeros(len(_JUMP_HORIZONS), 2, 2 * reach + 1),
    )
    for row, size in enumerate(_JUMP_HORIZONS):
        means[row, 0, reach - size : reach], means[row, 0, reach + 1 : reach + 1 + size] = -1 / size, 1 / size
        extremes[row, :, reach - size], extremes[row, :, reach + 1] = torch.tensor([-1, 1]), torch.tensor([1, -1])
    return means, extremes.flatten(0, 1)[:, None]


_MEAN_KERNELS, _EXTREME_KERNELS = _jump_kernels()


def jump_features(level: Tensor) -> Tensor:
    """[blocks] -> [blocks, JUMP_FEATURES]: how the mean, top and bottom of the level differ across each block."""
    reach = _JUMP_HORIZONS[-1]
    padded = F.pad(level[None, None], (reach, reach), mode="replicate")
    both = torch.cat([padded, -padded], dim=1)
    extremes = torch.cat([F.pad(F.max_pool1d(both, size, 1), (0, size - 1)) for size in _JUMP_HORIZONS], dim=1)
    steps = F.conv1d(padded, _MEAN_KERNELS), F.conv1d(extremes, _EXTREME_KERNELS, groups=len(_EXTREME_KERNELS))
    rises = torch.cat(steps, dim=1)[0].T
    direction = rises[:, MEAN_OVER_A_SECOND : MEAN_OVER_A_SECOND + 1].sign()  # so that a fall looks like a rise
    return torch.cat([rises * direction, direction, level[:, None]], dim=1)


def _distance_features(spaces: list[Tensor], weights: Tensor) -> Tensor:
    """Each [windows, width] -> 9 numbers: how far the windows lie from their mean, their neighbours and their like."""
    products = torch.stack([(centred := points - points.mean(dim=0)) @ centred.T for points in spaces])
    index = torch.arange(weights.shape[0])
    after = index - index[:, None]
    same = (after == 0).float()
    squares = (products * same).sum(dim=2, keepdim=True)
    apart = ((squares + squares.transpose(1, 2) - 2 * products).clamp(min=0) + 1e-4).log() / 2
    nearest, from_mean = (apart + 99 * same).amin(dim=2, keepdim=True), (squares + 1e-4).log() / 2
    steps = (apart * (after == -1)).sum(dim=2, keepdim=True)[:, 1:]
    fresh = weights[None, 1:] / weights[1:].sum()  # a last window that mostly repeats the one before says little
    both, typical = torch.cat([from_mean, nearest], dim=2), fresh @ steps
    overall = both.mean(dim=1, keepdim=True), both.amax(dim=1, keepdim=True), from_mean.amin(dim=1, keepdim=True)
    in_turn = fresh @ nearest[:, 1:], typical, steps.amax(dim=1, keepdim=True), fresh @ (steps - typical).abs()
    return torch.cat([*overall, *in_turn], dim=2).flatten()


def _periodicity(level: Tensor) -> Tensor:
    """[blocks] -> [6]: how much the level differs from itself at the best lag and at most lags, and its spread.

    First for the level, then for its changes, which a slow drift leaves alone. The root of the mean square is large
    if the song moves on anywhere.
    """
    smoothing = torch.tensor([[[0, 0, 0, 0, 1, 2, 1]], [[-1, -2, -1, 0, 1, 2, 1]]]) / 4
    curves = F.conv1d(level[None, None, :_LOOP_BLOCKS], smoothing)[0]
    later = torch.arange(curves.shape[1])[:, None] + torch.arange(*_LOOP_LAGS)
    inside = (later < curves.shape[1]).float()
    differences = (F.pad(curves, (0, _LOOP_LAGS[1]))[:, later] - curves[:, :, None]) * inside
    spreads = (curves - curves.mean(dim=1, keepdim=True)).square().mean(dim=1, keepdim=True) + 1e-6
    overlap = inside.sum(dim=0)
    # Where a lag leaves too little to compare, the missing blocks count as unrelated.
    doubt = 2 * spreads * (_LEAST_OVERLAP - overlap).clamp(min=0)
    by_lag = ((differences.square().sum(dim=1) + doubt) / overlap.clamp(min=_LEAST_OVERLAP) + 1e-6).log() / 2
    return torch.cat([by_lag.amin(dim=1), by_lag.mean(dim=1), spreads[:, 0].log() / 2])


def glitch_features(windows: Tensor, context: Tensor, window_levels: Tensor, usual_level: Tensor) -> Tensor:
    """[windows, 2 * width + LEVEL_FEATURES]: each window, and how it stands out from the rest of its song."""
    top, bottom = (sign * F.max_pool1d(sign * window_levels[:, None], _BLAST_BLOCKS, 1)[:, 0] for sign in (1, -1))
    held, flatness = bottom.amax(dim=1), (top - bottom + 2e-3).log()
    loudest_flat = (bottom - 4 * (top - bottom)).amax(dim=1)
    summary = [held - usual_level, held - window_levels.mean(dim=1), flatness.amin(dim=1), loudest_flat - usual_level]
    return torch.cat([windows, windows - context, torch.stack(summary, dim=1)], dim=1)


class SongHead(nn.Module):
    """It needs two windows or more."""

    projections: Tensor
    full_charges: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        # First the directions in which a collage varies more than a song, then those in which a loop varies less.
        self.register_buffer("projections", torch.zeros(2, width, width // _INPUTS_PER_UNIT))
        self.register_buffer("full_charges", torch.tensor(_FULL_CHARGES), persistent=False)
        self.jumps = _network(JUMP_FEATURES, 24, 1)
        self.glitches = _network(2 * width + LEVEL_FEATURES, width // _INPUTS_PER_UNIT, 1)
        self.whole = _network(SONG_FEATURES, 48, 3)

    def glitch_logits(self, windows: Tensor, window_levels: Tensor, level: Tensor) -> Tensor:
        """[windows]."""
        others = (windows.sum(dim=0) - windows) / (torch.ones_like(windows[:, 0]).sum() - 1)
        return self.glitches(glitch_features(windows, others, window_levels, level.mean()))[:, 0]

    def song_features(self, windows: Tensor, weights: Tensor, level: Tensor, jumps: Tensor, glitches: Tensor) -> Tensor:
        """[SONG_FEATURES]. `jumps` has a logit for each block of `level`, and `glitches` for each window.

        The song's mean stands in for its worst glitch, which would otherwise pass for a piece of another song.
        """
        is_worst = glitches >= glitches.amax().clamp(min=0)
        windows = torch.where(is_worst[:, None], windows.mean(dim=0), windows)
        is_peak = F.max_pool1d(jumps[None, None], 9, 1, 4)[0, 0] == jumps
        peaks = torch.where(is_peak, jumps, -10).clamp(-10, 10)
        size = torch.stack([weights.sum().clamp(max=90).log(), (peaks > 0).sum() / weights.sum()])
        spaces = [F.normalize(windows, dim=1), windows @ self.projections[0], windows @ self.projections[1]]
        return torch.cat(
            [_distance_features(spaces, weights), _periodicity(level), size, peaks.topk(_JUMPS_COUNTED).values]
        )

    def forward(
        self, audio: Tensor, summaries: Tensor, audio_weights: Tensor, powers: Tensor, may_repeat: Tensor
    ) -> Tensor:
        """For each kind of flaw, its charge, start and end: [4, 3]. Times are in seconds from the first window's start.

        `may_repeat` [1] is from 0 to 1. The other inputs have a row for each window.
        """
        windows, window_levels, seconds = window_features(audio, summaries), levels(powers), audio_weights.sum()
        level = in_order(window_levels, audio_weights)
        jumps = self.jumps(jump_features(level))[:, 0]
        glitches = self.glitch_logits(windows, window_levels, level)
        whole = self.whole(self.song_features(windows, audio_weights, level, jumps, glitches)[None])[0]
        whole = torch.cat([whole[:1] - _REPEATING_STYLE_LOGITS * may_repeat, whole[1:]])
        charges = (torch.cat([whole, glitches.amax()[None]]) / _LOGITS_TO_FULL_CHARGE).clamp(0, 1) * self.full_charges
        jump, window_end = (jumps.argmax() + 0.5) * POWER_SECONDS, audio_weights.cumsum(dim=0)[glitches.argmax()]
        starts = torch.stack([0 * seconds, 0 * seconds, jump - 1, window_end - audio_weights[0]])
        ends = torch.stack([seconds, seconds, jump + 1, window_end])
        return torch.stack([charges, starts.clamp(min=0), torch.minimum(ends, seconds)], dim=1)
