"""Where audio comes from: a path, a URL, encoded bytes or samples, and which span of it."""

import os
import re
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from tiny_eval.errors import TinyEvalError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Deferred(ABC):
    """Encoded bytes that are read only when needed, such as a member of a shard. Picklable and hashable."""

    @abstractmethod
    def read(self) -> bytes:
        """Raises `TinyEvalError`."""


Source: TypeAlias = "str | os.PathLike[str] | bytes | Deferred | ArrayLike"

# Two letters at least, so that a Windows drive is not a scheme.
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
# These are compiled on first use, which spares a cold start. People paste passwords with / ? or # unescaped;
# such a one shows by a "port" that is no number.
_CREDENTIALS = r"[^/?#]*@|[^/?#:\[]*:(?!\d+(?:[/?#]|$))[^@]*@(?:[^/?#]*@)?"
_PARAMETERS = r"[?#]|;[\w.-]+="  # a query, a fragment, or a path's ;session=...
_DIGEST = r"#[0-9a-f]{12}-hidden"


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def public_url(location: str) -> str:
    """A URL as it may be shown or stored. Any other text, and a URL that is public already, comes back unchanged.

    `user:password@` is dropped. The query and fragment give way to a digest, since they may be all that tells two URLs
    apart: `https://me:pw@host/get?id=7&token=T` becomes `https://host/get#<12 hex digits>-hidden`.
    """
    url = location.strip()
    if not (scheme := _SCHEME.match(url)):
        return location
    address = re.sub(f"^(?:{_CREDENTIALS})", "", url[scheme.end() :])
    if (parameters := re.search(_PARAMETERS, address)) and not re.fullmatch(_DIGEST, address[parameters.start() :]):
        import hashlib

        digest = hashlib.sha256(ascii(address).encode()).hexdigest()
        address = f"{address[: parameters.start()]}#{digest[:12]}-hidden"
    return scheme[0] + address


@dataclass(frozen=True, repr=False)
class Clip:
    """Audio to score, from `start_time` to `end_time` in seconds. `sample_rate` is for arrays alone."""

    source: Source
    sample_rate: float | None = None
    start_time: float = 0.0
    end_time: float | None = None
    _: KW_ONLY
    sample_seconds: float | None = None  # hear only about this much of it, in excerpts that are spread evenly
    label: str | None = None  # its name in messages, such as "shard.tar/a.mp3" for bytes that were read from there
    container: str | None = None  # the path of the file that its bytes were read from
    copy_to: str | None = field(default=None, compare=False)  # where decoding leaves a playable copy; no suffix

    def __repr__(self) -> str:
        """Without a URL's secrets, or megabytes of audio."""
        return f"Clip({self.name!r}, {self.sample_rate}, {self.start_time}, {self.end_time})"

    def __post_init__(self) -> None:
        if isinstance(self.source, memoryview) and self.source.format == "B":  # as BytesIO.getbuffer gives
            object.__setattr__(self, "source", self.source.tobytes())
        for name in ("sample_rate", "start_time", "end_time", "sample_seconds"):
            if getattr(self, name) is not None or name == "start_time":
                object.__setattr__(self, name, self._as_float(name))
        if not 0 <= self.start_time < float("inf"):
            raise TinyEvalError(
                f"{self.name}: start_time is {self.start_time:g}; give seconds from the start, 0 or more"
            )
        if self.end_time is not None and not self.end_time > self.start_time:
            raise TinyEvalError(f"{self.name}: end_time {self.end_time:g} is not after start_time {self.start_time:g}")
        if self.sample_seconds is not None and not 0 < self.sample_seconds < float("inf"):
            raise TinyEvalError(f"{self.name}: sample_seconds is {self.sample_seconds:g}; give seconds, more than 0")

    def _as_float(self, name: str) -> float:
        """A numpy or torch scalar may be too narrow to hold a count of samples."""
        value = getattr(self, name)
        with suppress(TypeError, ValueError, OverflowError):
            if not getattr(value, "shape", ()):
                return float(value)
        raise TinyEvalError(f"{self.name}: {name} is {value!r}; rates and times must be numbers, of hertz and seconds")

    @property
    def location(self) -> str | None:
        """The path or URL; None for audio held in memory."""
        return os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None

    @property
    def is_encoded(self) -> bool:
        return isinstance(self.source, str | os.PathLike | bytes | bytearray | Deferred)

    @property
    def name(self) -> str:
        """What messages and results call this clip. To open it, use `location`."""
        if (name := self.label or self.location) is not None:
            return public_url(name)
        return "the audio bytes" if self.is_encoded else "the audio array"

    def version(self) -> str | None:
        """A stamp that changes when the audio is overwritten, from one `stat` of its file or its container.

        Bytes with no container are checksummed. A URL, an array and a missing file have no stamp.
        """
        path = self.container or self.location
        if path is None:
            return f"{len(data)}-{zlib.crc32(data)}" if isinstance(data := self.source, bytes | bytearray) else None
        try:
            status = None if is_url(path) else os.stat(path)
        except (OSError, ValueError):
            return None
        # Tools that copy a file restore its modification time; none can restore the change time.
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}" if status else None

    def identity(self) -> tuple[object, ...] | None:
        """A key that changes when the file is overwritten; None where there is nothing cheap to compare."""
        times = self.start_time, self.end_time, self.sample_seconds
        if isinstance(self.source, Deferred):
            return self.source, self.version(), *times
        if self.location is None:
            return None
        version = self.version()
        return (self.location, version, *times) if version or is_url(self.location) else None
