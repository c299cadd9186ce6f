"""What goes into a run for each row, and what comes out."""

import posixpath
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tiny_eval.clip import Clip
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Context
from tiny_eval.results import Score

SampleId = str | int | float


class Stored(NamedTuple):
    """Where a clip or a sidecar lies, without its bytes. `io.stored` reads it again."""

    name: str  # relative to its INPUT, as the user's data spells it; it may repeat, or hold `..`
    location: str  # the path or URL of the file itself, or of the shard that holds it
    member: tuple[int, int | str] | None = None  # its offset and size in a tar; its row and column in a Parquet file


@dataclass(frozen=True)
class Failure:
    """A row that could not be scored."""

    sample_id: SampleId
    error: str
    fields: dict[str, Any] = field(default_factory=dict)
    readable: tuple[bool, ...] = ()  # for a pair, whether sides A and B could be used


@dataclass(frozen=True)
class Request:
    """One row's audio, and what it was asked to be."""

    sample_id: SampleId
    clips: tuple[Clip, ...]  # one, or sides A and B
    prompt: str = ""
    lyrics: str = ""
    reference: Clip | None = None
    audio: str = ""  # a single's audio, as the row spelt it
    fields: dict[str, Any] = field(default_factory=dict)  # the row's own columns, with no secret of a URL
    digest: str = ""  # of what the row asks, wherever its file lies
    former_digest: str = ""  # what result files of format 1 hold instead, where that differs
    files: tuple[Stored, ...] = ()  # one for each clip
    sidecars: tuple[Stored, ...] = ()

    @property
    def folder(self) -> str:
        """The folder that holds a single's audio. A shard counts as a folder."""
        return posixpath.dirname(self.audio.replace("\\", "/")) or "."

    def has_digest(self, digest: str) -> bool:
        return bool(digest) and digest in (self.digest, self.former_digest)

    def failed(self, error: str, readable: tuple[bool, ...] = ()) -> Failure:
        return Failure(self.sample_id, error, self.fields, readable or (False,) * len(self.clips))


@dataclass(frozen=True)
class Scored:
    """A request with its results. It has no scores if the caller wanted none."""

    request: Request
    context: Context
    encodings: tuple[Encoding, ...]  # one for each of the request's clips
    scores: tuple[Score, ...]


Outcome = Scored | Failure
