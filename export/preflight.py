"""Checks of the machine, made before torch is imported or anything is downloaded."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

from tiny_eval.errors import TinyEvalError
from tiny_eval.export.job import OPEN, Job
from tiny_eval.io.bundle_folder import check_replaceable

# As in pyproject.toml, which a test holds them to. pip does not stop a later install from breaking them.
REQUIREMENTS = {
    "torch": ">=2.9.1",
    "onnx": ">=1.17",
    "onnxruntime": ">=1.22",
    "safetensors": ">=0.4.3",
    "scipy": ">=1.13",
    "scikit-learn": ">=1.5",
    "transformers": ">=4.57.1,<4.58",
    "pyyaml": ">=6",
    "resampy": ">=0.4.3",
    "optimum-onnx": ">=0.1,<0.2",
}


def _installed_version(package: str) -> str | None:
    if package == "onnxruntime":  # its builds for GPUs have other names
        import onnxruntime

        return str(onnxruntime.__version__)
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def check_packages(job: Job) -> None:
    needed = ["torch", "onnx", "onnxruntime", "safetensors", "scipy"] + ["scikit-learn"] * job.heads
    needed += ["transformers"] * bool(job.uses_cmi_rm or job.teacher == OPEN or job.lyrics)
    needed += ["pyyaml", "resampy"] * job.uses_cmi_rm + ["optimum-onnx"] * bool(job.lyrics)
    for package in needed:
        version, wanted = _installed_version(package), REQUIREMENTS[package]
        if version is None or not SpecifierSet(wanted).contains(version, prereleases=True):
            found = f"{package}{wanted}, not {version}" if version else package
            raise TinyEvalError(
                f'this needs {found}, from the `export` extra; in the checkout, run `pip install ".[export]"`'
            )


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.exists(place))


def check_writable(folder: Path, remedy: str) -> None:
    """Leaves nothing behind, and does not make the folder."""
    place = _nearest_existing(folder.resolve())
    try:
        os.rmdir(tempfile.mkdtemp(prefix=".tiny-eval-", dir=place))
    except OSError as error:
        raise TinyEvalError(f"{place}: cannot be written to ({error.strerror}); {remedy}") from None


def check_destination(out: Path) -> None:
    """A bundle is built beside `out` and then takes its place, so `out` must hold nothing else."""
    check_replaceable(out)
    check_writable(out.resolve().parent, "name another folder for --out")


@dataclass(frozen=True)
class Space:
    """Room that a run will need on disk."""

    folder: Path
    size: float  # bytes
    purpose: str
    setting: str  # the option or variable that moves it elsewhere


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def check_space(needs: Iterable[Space]) -> None:
    """Needs that fall on one disk add up."""
    by_disk = defaultdict(list)
    for need in needs:
        if need.size:
            check_writable(need.folder, f"choose another place with {need.setting}")
            by_disk[_nearest_existing(need.folder.resolve()).stat().st_dev].append(need)
    for shared in by_disk.values():
        largest, total = max(shared, key=lambda need: need.size), sum(need.size for need in shared)
        if (free := shutil.disk_usage(_nearest_existing(largest.folder.resolve())).free) < total:
            raise TinyEvalError(
                f"{largest.folder}: its disk has {size_text(free)} free, and needs about {size_text(total)} "
                f"of space for {', '.join(need.purpose for need in shared)}; "
                f"free some, or choose another disk with {largest.setting}"
            )
