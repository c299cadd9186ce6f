"""A training window, and the family that it belongs to."""

from collections import defaultdict
from dataclasses import dataclass, field

from tiny_eval.export.cache import Labels
from tiny_eval.export.data.dataset import Recording

MUSIC_ORIGINS = ("generated", "recorded")  # as against what the recipe rendered or put together


@dataclass
class Excerpt:
    """One window, with what is known of it. docs/training.md describes the fields of a corpus row."""

    mel: int  # its index in the MelStore
    group: str
    family: str
    origin: str = "generated"
    source: str = ""
    prompt: str = ""
    flaw: str = ""
    strength: float = 0.5
    twin: bool = False
    tempo: float | None = None
    instruments: list[str] | None = None
    voice: bool | None = None
    aesthetics: Labels | None = field(default=None, repr=False)
    speech: Labels | None = field(default=None, repr=False)
    tags: Labels | None = field(default=None, repr=False)
    recording: Recording | None = field(default=None, repr=False)

    @property
    def is_clean(self) -> bool:
        return not self.flaw and not self.twin


def clean_music(excerpts: list[Excerpt]) -> list[Excerpt]:
    """Or, where there is none, whatever is clean."""
    clean = [excerpt for excerpt in excerpts if excerpt.is_clean]
    return [excerpt for excerpt in clean if excerpt.origin in MUSIC_ORIGINS] or clean


def families(excerpts: list[Excerpt]) -> list[list[int]]:
    """Indices into `excerpts`, the clean one first."""
    members = defaultdict(list)
    for index, excerpt in enumerate(excerpts):
        members[excerpt.family].append(index)
    ordered = (sorted(family, key=lambda index: not excerpts[index].is_clean) for family in members.values())
    return [family for family in ordered if excerpts[family[0]].is_clean]
