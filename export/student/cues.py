"""Fixed measures of harmony, pulse and repetition, computed from the log-mel inside the audio graph.

A small network trained for an hour does not discover on its own that key, tuning and tempo are arbitrary while
consistency in them is not. These measures are blind to the former by construction.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.mel import band_edges

FRAMES_PER_CUE = 4
# Cycles per octave. On the pitch-class circle 3 and 4 measure triads, 5 the diatonic scale, and 12 being in tune.
_CYCLES = (1, 2, 3, 4, 5, 6, 12)
_REGISTERS_HZ = ((90, 420), (420, 1300), (1300, 4200))
_FLUX_GROUPS = 8
_PULSE_LAGS = 128  # frames: 4 s
_REPEAT_LAGS = 40  # cues: 5 s
_MOTIF_DOUBLINGS = (3, 4)  # motifs of 8 and 16 cues
_NEAREST_RETURN = 10  # cues
_MOTIF_GAIN = 3.0  # two numbers must hold their own among two hundred

HARMONY_WIDTH = len(_CYCLES) * (3 * len(_REGISTERS_HZ) + 1)
PROFILE_WIDTH = _PULSE_LAGS + 2 * _REPEAT_LAGS + 3 * 3 + len(_MOTIF_DOUBLINGS)


def _onsets(mel: Tensor) -> Tensor:
    audible = mel.clamp(min=-0.5)  # what is 30 dB under the mean makes no onset
    return (audible[:, 1:] - audible[:, :-1]).relu()


def lag_profile(sequence: Tensor, lags: int) -> Tensor:
    """Autocorrelation of [batch, time, width], then its peak, its spread and its roughness: [batch, lags + 3]."""
    centred = sequence - sequence.mean(dim=1, keepdim=True)
    _, length, width = centred.shape
    # Blocks of `lags` frames lie side by side, so that one small product with each block's successor has every lag.
    padded = F.pad(centred, (0, 0, 0, 2 * lags))[:, : (length // lags + 2) * lags]
    blocks = padded.unflatten(1, (-1, lags)).transpose(1, 2).flatten(2)
    earlier, later = blocks[:, :, :-width], blocks[:, :, width:]
    products = earlier @ torch.cat([earlier, later], dim=1).transpose(1, 2)
    # Rows read one element longer than they were written put the diagonals into columns.
    skewed = F.pad(products.flatten(1), (0, lags)).reshape(-1, lags, 2 * lags + 1)
    sums = skewed.sum(dim=1)[:, :lags]
    overlap = (1 - torch.arange(lags, device=sequence.device) / length).clamp(min=0.3)
    profile = sums / (sums[:, :1] + 1e-3) / overlap
    far = profile[:, lags // 12 :]
    spread = (far - far.mean(dim=1, keepdim=True)).abs().mean(dim=1)
    return torch.cat(
        [profile, torch.stack([far.amax(dim=1), spread, (far[:, 1:] - far[:, :-1]).abs().mean(dim=1)], 1)], 1
    )


def motif_returns(sequence: Tensor) -> Tensor:
    """How like each stretch of [batch, time, width] is to its best match elsewhere: [batch, len(_MOTIF_DOUBLINGS)]."""
    centred = F.pad(sequence - sequence.mean(dim=1, keepdim=True), (0, 0, 0, 2 ** _MOTIF_DOUBLINGS[-1]))
    products, energies = centred @ centred.transpose(1, 2), centred.square().sum(dim=2)
    returns = []
    for doubling in range(_MOTIF_DOUBLINGS[-1]):
        reach = 2**doubling
        products = products[:, :-reach, :-reach] + products[:, reach:, reach:]
        energies = energies[:, :-reach] + energies[:, reach:]
        if doubling + 1 in _MOTIF_DOUBLINGS:
            times, norms = torch.arange(energies.shape[1], device=sequence.device), (energies + 1e-2).sqrt()
            apart = (times[:, None] - times).abs() >= _NEAREST_RETURN
            best = (products * apart / norms[:, None]).amax(dim=2)
            returns.append(best.sum(dim=1) / norms.sum(dim=1))
    return torch.stack(returns, dim=1)


class Cues(nn.Module):
    circles: Tensor
    registers: Tensor
    groups: Tensor

    def __init__(self, front_end: FrontEnd) -> None:
        super().__init__()
        hertz = band_edges(front_end)[3:-3]  # a peak needs two bands on each side
        inside = np.array([[(hertz >= low) & (hertz < high)] for low, high in _REGISTERS_HZ])  # [registers, 1, bands]
        angles = 2 * np.pi * np.outer(_CYCLES, np.log2(hertz))
        circles = np.stack([inside * np.cos(angles), inside * np.sin(angles)])  # [2, registers, cycles, bands]
        groups = np.repeat(np.eye(_FLUX_GROUPS), front_end.mel_bands // _FLUX_GROUPS, axis=0)
        for name, values in {"circles": circles, "registers": inside, "groups": groups}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).flatten(0, -2), persistent=False)

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, frames, bands] -> harmony [batch, HARMONY_WIDTH, cues] and [batch, PROFILE_WIDTH].

        The frames must make a whole number of cues.
        """
        count = mel.shape[1] // FRAMES_PER_CUE
        coarse = mel.reshape(-1, count, FRAMES_PER_CUE, mel.shape[2]).mean(dim=2)
        # Time goes last, because ONNX Runtime's sums and broadcasts are slow when the last axis is short.
        loudness = torch.exp(1.5 * coarse).transpose(1, 2)
        peaks = (loudness[:, 2:-2] - 0.5 * (loudness[:, :-4] + loudness[:, 4:])).relu()
        totals = self.registers @ peaks
        totals = totals + 0.1 * totals.mean(dim=(1, 2), keepdim=True) + 1e-3
        # Each is a complex number whose angle turns with the key: [batch, 2, registers, cycles, time].
        points = (self.circles @ peaks).reshape(-1, 2, len(_REGISTERS_HZ), len(_CYCLES), count)
        points = points / totals[:, None, :, None]
        earlier = torch.cat([points[..., :3], points[..., :-3]], dim=4)
        together = points.mean(dim=2, keepdim=True)
        pairs = ((points, points), (points, points.mean(dim=4, keepdim=True)), (points, earlier), (together, together))
        harmony = torch.cat([first * second for first, second in pairs], dim=2).sum(dim=1).flatten(1, 2)
        harmony = harmony / (harmony.abs() + 1e-3).sqrt()

        profiles = (
            lag_profile(_onsets(mel) @ self.groups, _PULSE_LAGS),
            lag_profile(coarse, _REPEAT_LAGS),
            lag_profile(points.flatten(1, 3).transpose(1, 2), _REPEAT_LAGS),
            _MOTIF_GAIN * motif_returns(_onsets(coarse)),
        )
        return harmony, torch.cat(profiles, dim=1)
