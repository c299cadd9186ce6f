"""The folder that `tune` writes: what it may replace, and what it takes from the base."""

import filecmp
import shutil
from pathlib import Path

from tiny_eval.errors import TinyEvalError
from tiny_eval.io.bundle_folder import check_replaceable, refusal
from tiny_eval.model.manifest import MANIFEST_FILE, Manifest, shipped_models

COMMAND = "tiny-eval tune"


def check_destination(out: Path, base: Path) -> None:
    """The new bundle takes the place of `out`, so `out` must hold nothing that would be missed."""
    place = out.resolve()
    if any(folder.resolve() in (place, *place.parents) for folder in shipped_models().values()):
        raise refusal(out, "belongs to a shipped model")
    is_base = place.exists() and place.samefile(base)
    check_replaceable(
        out, lambda path: _is_copied(base / path.name) and (is_base or _are_equal_files(path, base / path.name))
    )
    if (place / MANIFEST_FILE).is_file() and not (is_base or _was_tuned(place)):
        raise refusal(out, "holds a model that `tune` did not make")


def _are_equal_files(one: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(one, other, shallow=False)


def _was_tuned(folder: Path) -> bool:
    try:
        steps = Manifest.load(folder).provenance.get("steps")
    except TinyEvalError:  # other programs have a model.json too
        return False
    return bool(steps and steps[-1]["command"].startswith(COMMAND))


def _is_copied(path: Path) -> bool:
    """Everything in a bundle's folder but what is hidden there, and other bundles that are kept inside it."""
    return not path.name.startswith(".") and not (path / MANIFEST_FILE).is_file()


def copy_parts(base: Path, folder: Path) -> None:
    """Without their permissions: an installed base may be read-only."""
    folder.mkdir(exist_ok=True)
    for path in filter(_is_copied, base.iterdir()):
        if path.is_dir():
            copy_parts(path, folder / path.name)
        else:
            shutil.copyfile(path, folder / path.name)
