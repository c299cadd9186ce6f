"""The audio encoder: one window's log-mel to one vector.

It is convolutions, batch norms and rectifiers alone, because those fuse into unbroken int8 in ONNX Runtime;
layer norms and GELUs would each force a trip through float.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.export.student.cues import HARMONY_WIDTH, PROFILE_WIDTH, Cues

FRAMES_PER_STEP = 8  # the temporal blocks work on four steps a second
_BANDS_PER_PATCH = 4
# The last two bands tell only which resampler was used, so they are replaced by a fixed slope from the one below.
_EDGE_DB = (-7.0, -22.0)


@dataclass(frozen=True)
class AudioShape:
    channels: tuple[int, int, int]  # of the three stages over time and frequency
    stage_blocks: tuple[int, int]  # residual convolutions in the last two
    width: int  # of the temporal blocks
    temporal_blocks: int
    hidden: int
    output: int


class _Convolution(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        """One that spans all the bands trains twice as fast on a CPU as a matrix product. It is exported as it is."""
        if not torch.is_grad_enabled() or self.padding[1] or input.shape[3] != self.kernel_size[1]:
            return super().forward(input)
        rows = F.pad(input.permute(0, 2, 3, 1).flatten(2), (0, 0, int(self.padding[0]), int(self.padding[0])))
        offsets = range(0, self.kernel_size[0] * self.dilation[0], self.dilation[0])
        taps = [rows[:, offset:][:, : rows.shape[1] - offsets[-1] : self.stride[0]] for offset in offsets]
        products = F.linear(torch.cat(taps, dim=2), self.weight.permute(0, 2, 3, 1).flatten(1))
        return products[:, :, None].permute(0, 3, 1, 2)


def _convolution(inputs: int, outputs: int, kernel: tuple[int, int], **options: tuple[int, int]) -> nn.Sequential:
    return nn.Sequential(_Convolution(inputs, outputs, kernel, bias=False, **options), nn.BatchNorm2d(outputs))  # type: ignore[arg-type]


def _dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return (input + super().forward(input)).relu_()


def _stage(inputs: int, outputs: int, blocks: int) -> list[nn.Module]:
    shrink = _convolution(inputs, outputs, (3, 3), stride=(2, 2), padding=(1, 1))
    return [
        shrink,
        nn.ReLU(True),
        *(_Residual(_convolution(outputs, outputs, (3, 3), padding=(1, 1))) for _ in range(blocks)),
    ]


def _temporal_block(width: int, dilation: int) -> _Residual:
    mix = _convolution(width, width, (1, 1))
    nn.init.constant_(mix.get_parameter("1.weight"), 0.3)
    return _Residual(
        _convolution(width, width, (3, 1), dilation=(dilation, 1), padding=(dilation, 0)), nn.ReLU(True), mix
    )


class AudioEncoder(nn.Module):
    edge: Tensor
    edge_bands: Tensor

    def __init__(self, shape: AudioShape, front_end: FrontEnd) -> None:
        super().__init__()
        first, second, third = shape.channels
        self.output_width, self.step_width = shape.output, shape.width
        self.register_buffer("edge", torch.tensor(_EDGE_DB) / front_end.deviation_db, persistent=False)
        self.register_buffer("edge_bands", torch.arange(front_end.mel_bands)[-len(_EDGE_DB) :], persistent=False)
        self.quietest = front_end.standardised_floor
        self.cues = Cues(front_end)
        self.spectral = nn.Sequential(
            _convolution(_BANDS_PER_PATCH, first, (4, 3), stride=(2, 1), padding=(1, 1)),
            nn.ReLU(True),
            *_stage(first, second, shape.stage_blocks[0]),
            *_stage(second, third, shape.stage_blocks[1]),
            _convolution(third, shape.width, (1, front_end.mel_bands // _BANDS_PER_PATCH // 4)),
        )
        self.harmony = nn.Sequential(
            _convolution(HARMONY_WIDTH, shape.width // 2, (1, 1)),
            nn.ReLU(True),
            _convolution(shape.width // 2, shape.width, (3, 1), stride=(2, 1), padding=(1, 0)),
        )
        self.temporal = nn.Sequential(
            *(_temporal_block(shape.width, 2 ** (i % 3)) for i in range(shape.temporal_blocks))
        )
        self.profile = _dense(PROFILE_WIDTH, shape.width // 2)
        self.summary = nn.Sequential(
            _dense(2 * shape.width + shape.width // 2, shape.hidden),
            nn.Dropout(0.1),
            _dense(shape.hidden, shape.output),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, frames, bands] -> the window's vector [batch, 1, output] and its steps [batch, steps, width]."""
        frames = mel.shape[1] // FRAMES_PER_STEP * FRAMES_PER_STEP
        mel = mel[:, :frames]
        edge = (mel[:, :, -len(_EDGE_DB) - 1 : -len(_EDGE_DB)] + self.edge).clamp(min=self.quietest)
        mel = mel.scatter(2, self.edge_bands.expand_as(edge), edge)
        with torch.autocast(mel.device.type, enabled=False):
            harmony, profiles = self.cues(mel)
        if self.training:  # a band up or down is the same music, and a new pattern to every patch
            shift = int(torch.randint(-1, 2, ()))
            mel = F.pad(mel, (shift, -shift), mode="replicate")
        patches = mel.reshape(-1, frames, mel.shape[2] // _BANDS_PER_PATCH, _BANDS_PER_PATCH).permute(0, 3, 1, 2)
        joined = (self.spectral(patches) + self.harmony(harmony[..., None])).relu_()
        steps = self.temporal(joined).permute(0, 2, 3, 1).flatten(2).float()
        mean = steps.mean(dim=1)
        deviation = (steps - mean[:, None]).abs().mean(dim=1)
        pooled = torch.cat([mean, deviation, self.profile(profiles).float()], dim=1)
        with torch.autocast(mel.device.type, enabled=False):
            return self.summary(pooled)[:, None], steps
