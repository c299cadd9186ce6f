"""What the scorer returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class WindowScore:
    """One window's figures. Times are seconds in the source."""

    start_time: float
    end_time: float
    score: float
    musicality: float
    alignment: float


@dataclass(frozen=True)
class LineMatch:
    """How clearly one line of the lyrics is sung."""

    text: str
    match: float  # 0 to 1


@dataclass(frozen=True)
class SungLyrics:
    """How clearly the lyrics are sung, in all and by line."""

    match: float
    lines: tuple[LineMatch, ...]


@dataclass(frozen=True)
class Flaw:
    """Something wrong with the song as a whole, where it is heard, and what it takes off the score."""

    kind: str  # repetition, collage, level_jump or glitch
    start_time: float
    end_time: float
    charge: float


@dataclass(frozen=True)
class ScoreParts:
    """They add up to the score."""

    sound: float = 0.0
    fit: float = 0.0  # to the prompt, lyrics and reference
    flaws: float = 0.0
    silence: float = 0.0
    taste: float = 0.0  # what `tiny-eval tune` learned


@dataclass(frozen=True)
class Score:
    """One clip's verdict. docs/scores.md says what the numbers and the warnings mean."""

    score: float  # the overall reward
    musicality: float
    alignment: float
    seconds: float
    warnings: tuple[str, ...] = ()
    windows: tuple[WindowScore, ...] = ()
    lyrics_match: float | None = None  # only from a bundle with an ASR model, given lyrics
    lines: tuple[LineMatch, ...] = ()
    flaws: tuple[Flaw, ...] = ()
    parts: ScoreParts = ScoreParts()
    heard_genre: str | None = None  # None for silence, and from a bundle without tags
    heard_seconds: float | None = None  # all of `seconds`, unless the clip was sampled


@dataclass(frozen=True)
class Comparison:
    """Two clips' scores under one prompt."""

    a: Score
    b: Score
    preference_score: float  # the probability that people prefer A

    @property
    def preferred_candidate(self) -> str:
        return "A" if self.preference_score >= 0.5 else "B"


@dataclass(frozen=True)
class Ranked:
    """One candidate of a ranking."""

    index: int  # among the candidates given
    result: Score


@dataclass(frozen=True)
class PromptPart:
    """One wish of a prompt, and whether the clip meets it."""

    text: str
    verdict: Literal["heard", "missing", "unsure"]  # of the wish: "no drums" is heard where there are none


@dataclass(frozen=True)
class Description:
    """Each mapping goes from a name to a confidence between 0 and 1, most confident first."""

    caption: str
    genre: dict[str, float]
    instruments: dict[str, float]
    mood: dict[str, float]
    voice: dict[str, float]
    tempo: dict[str, float]
    bpm: int | None
    labels: dict[str, float]  # the caller's own; they sum to 1
    warnings: tuple[str, ...]
    prompt_parts: tuple[PromptPart, ...] = ()
