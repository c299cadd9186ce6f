"""The folder in which a bundle is built. One that a killed run left is removed by the next run beside it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tiny_eval.io.atomic import atomic

_LOCK_FILE = "building.lock"


@contextmanager
def staging_folder(out: Path) -> Iterator[Path]:
    """An empty folder, which replaces `out` if the block ends well and vanishes if it does not."""
    with atomic(out) as new, FileLock(lock_file := new.with_name(_LOCK_FILE)):
        new.mkdir()
        _remove_abandoned(new)
        try:
            yield new
        finally:
            # The old bundle will now pass through this folder, so no other run may take it for abandoned.
            with suppress(OSError):  # Windows refuses, and there the library removes the file on release
                lock_file.unlink()


def _remove_abandoned(own: Path) -> None:
    """The system frees a killed run's lock. A run makes its folder only once it holds the lock."""
    for other in own.parent.parent.glob(f".tiny-eval-*/{_LOCK_FILE}"):
        if other.parent != own.parent and any(other.parent.glob("new*")):
            with suppress(OSError):  # its run is alive, or it is another user's
                with FileLock(other, blocking=False):
                    pass
                shutil.rmtree(other.parent)
