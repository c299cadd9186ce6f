"""Tie a result row to the very files that were scored, so that `--resume` notices when they change."""

import os
import unicodedata
from dataclasses import replace

from tiny_eval.batch.request import Request
from tiny_eval.clip import Clip, is_url
from tiny_eval.io.schema import unsigned

STAMP_SEPARATOR = "-"  # in `input_digest`; the first release wrote only the part before it
# The stamp is the remainder by this 48-bit prime, a Karp-Rabin fingerprint. hashlib would load OpenSSL at each start.
_PRIME = 0xD6E8FEB8666B


def all_clips(request: Request) -> list[Clip]:
    return [*request.clips, request.reference] if request.reference else list(request.clips)


def local_path(clip: Clip) -> str | None:
    """The whole path of the file or shard that holds a clip."""
    path = clip.container or clip.location
    return os.path.abspath(path) if path and not is_url(path) else None


def stamped(request: Request, task: str) -> Request:
    """The request, with a digest that also changes with its files' whole paths, sizes and times.

    `task` stands for whatever else decides the row's result. The texts and spans are hashed again because the first
    part has only 32 bits, too few to tell a million rows apart.
    """
    words = unicodedata.normalize("NFKC", f"{request.prompt}\0{request.lyrics}").split()
    clips = [
        (local_path(c) or unsigned(c.location or ""), c.version(), c.start_time, c.end_time) for c in all_clips(request)
    ]
    members = [file.member for file in request.files]
    sampling = [clip.sample_seconds for clip in request.clips if clip.sample_seconds]
    stamp = int.from_bytes(ascii([task, words, clips, members, *sampling]).encode(), "big") % _PRIME
    digest = f"{request.digest}{STAMP_SEPARATOR}{stamp:012x}"
    return replace(request, digest=digest, former_digest=request.former_digest or request.digest)
