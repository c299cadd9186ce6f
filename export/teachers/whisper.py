"""Whisper-tiny's encoder (openai/whisper-tiny, Apache-2.0), a cheap teacher that knows voices."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import WhisperFeatureExtractor, WhisperModel

from tiny_eval.export import hub
from tiny_eval.export.teachers.int8 import set_precision

_USUAL_LEVEL = 0.1  # RMS; students do not hear level, so their teacher should not either


class WhisperEncoder(nn.Module):
    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self._features = WhisperFeatureExtractor()
        self.encoder = WhisperModel.from_pretrained(hub.WHISPER.name, revision=hub.WHISPER.revision).encoder
        self.eval().requires_grad_(False)
        set_precision(self.encoder, dtype)

    def label(self, window: Tensor) -> Tensor:
        """Up to 30 s at 16 kHz -> each layer's normalised output at 50 Hz, [layers, frames, width].

        Whisper pads its input to 30 s. Leaving the padding out takes under a third of the time.
        """
        samples = (window * (_USUAL_LEVEL / (window.square().mean().sqrt() + 1e-6))).cpu().numpy()
        mel = self._features(samples, sampling_rate=16_000, padding=False, return_tensors="pt").input_features
        encoder = self.encoder
        hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel.to(encoder.device, encoder.dtype))))).mT
        positions = encoder.embed_positions.weight[: hidden.shape[1]]
        layers, hidden = [hidden[0]], hidden + positions
        for layer in encoder.layers:
            hidden = layer(hidden, None, None)[0]
            layers.append(hidden[0] - positions)  # a student's crop cannot know where in the window it lay
        return F.layer_norm(torch.stack(layers).float(), hidden.shape[2:])
