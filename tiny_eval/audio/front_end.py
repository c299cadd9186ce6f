"""The settings that say how audio becomes windows of log-mel."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FrontEnd:
    """How audio becomes windows of log-mel. The defaults are the students'."""

    sample_rate: int = 24_000
    resampler: Literal["polyphase", "soxr", "resampy"] = "polyphase"
    downmix: Literal["phase_safe", "mean"] = "phase_safe"
    silence_db: float | None = -80.0  # the ends are trimmed this far below the clip's level; see silence.py
    max_seconds: float | None = None
    min_seconds: float = 0.5  # a shorter clip is padded with zeros
    window_seconds: float = 10.0
    last_window: Literal["slide_back", "short"] = "slide_back"
    fft_size: int = 1280
    hop: int = 750
    mel_bands: int = 160
    mel_scale: Literal["htk", "slaney"] = "htk"  # Slaney's triangles have equal areas, and HTK's equal heights
    level: Literal["per_window", "unchanged"] = "per_window"
    floor_db: float = -60.0
    mean_db: float = -20.0
    deviation_db: float = 20.0

    @property
    def window_samples(self) -> int:
        return round(self.window_seconds * self.sample_rate)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    @property
    def standardised_floor(self) -> float:
        return (self.floor_db - self.mean_db) / self.deviation_db
