"""What `tiny-eval export` was asked to do. Nothing here imports torch, so that a wrong call is refused at once."""

import os
import shlex
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from tiny_eval.errors import TinyEvalError
from tiny_eval.model.manifest import MANIFEST_FILE, Manifest, shipped_models

CMI_RM, OPEN = "cmi-rm", "open"
_MASTER_FOLDER = "master"


def base_name(path: str | Path) -> str:
    """All of a path that may go into a bundle."""
    return os.path.basename(os.path.abspath(path))


@dataclass(frozen=True)
class Job:
    size: str = "small"
    int8: bool = True
    teacher: str | None = None
    data: Path | None = None
    root: Path | None = None
    epochs: float | None = None
    lyrics: str | None = None
    waveform_input: bool = False
    out: Path | None = None
    from_scratch: bool = False
    columns: dict[str, str] = field(default_factory=dict)
    seed: int = 0
    limit: int | None = None
    dry_run: bool = False
    heads: bool = False
    audiobox_clips: int | None = None

    @property
    def trains(self) -> bool:
        return self.data is not None and self.size != "full" and not self.heads

    @property
    def teacher_bundle(self) -> Path | None:
        if self.teacher is None or self.teacher in (CMI_RM, OPEN):
            return None
        folder = shipped_models().get(self.teacher) or Path(self.teacher)
        return folder if (folder / MANIFEST_FILE).exists() else None

    @property
    def uses_cmi_rm(self) -> bool:
        return self.size == "full" or (self.trains and self.teacher != OPEN and not self.teacher_bundle)

    @property
    def cmi_rm_path(self) -> Path | None:
        """None for the released checkpoint, on the hub."""
        return None if self.teacher is None or self.teacher == CMI_RM else Path(self.teacher)

    @property
    def start(self) -> Path | None:
        """The student whose master weights this export starts from; None for CMI-RM itself and for a new student."""
        teacher, shipped = self.teacher_bundle, shipped_models().get(self.size)
        if self.size == "full" or (self.teacher == OPEN and (self.from_scratch or not shipped)):
            return None
        if teacher and not self.trains:
            return teacher
        if teacher and (teacher / _MASTER_FOLDER).is_dir() and Manifest.load(teacher).size == self.size:
            return teacher
        if not shipped:
            raise TinyEvalError(
                f"no {self.size} student is shipped; "
                "train one with --teacher open --data PATH, or choose another --size"
            )
        return shipped

    @property
    def distills(self) -> bool:
        """A student has nothing to learn from itself, unless `tune` has added a correction to its score."""
        if not self.trains or self.teacher == OPEN:
            return False
        teacher = self.teacher_bundle
        return teacher is None or teacher != self.start or Manifest.load(teacher).taste is not None

    def check(self) -> None:
        is_checkpoint = self.teacher not in (None, CMI_RM, OPEN) and not self.teacher_bundle
        if is_checkpoint and not Path(str(self.teacher)).exists():
            raise TinyEvalError(f"--teacher {self.teacher}: is not cmi-rm, open, a bundle or a checkpoint's folder")
        if self.size == "full" and (self.teacher == OPEN or self.teacher_bundle):
            raise TinyEvalError("--size full converts CMI-RM itself; give --teacher cmi-rm or its checkpoint's folder")
        if self.size == "full" and self.waveform_input:
            raise TinyEvalError("--waveform-input is for the students; choose another --size")
        if self.size != "full" and not self.data and self.teacher and not self.teacher_bundle:
            raise TinyEvalError(
                f"learning from {self.teacher} needs audio; add --data PATH, or --size full to convert CMI-RM whole"
            )
        if self.from_scratch and (self.teacher != OPEN or not self.data):
            raise TinyEvalError("--from-scratch needs --teacher open and --data; other teachers refine a student")
        if self.audiobox_clips and self.teacher != OPEN:
            raise TinyEvalError("--audiobox-clips limits the work of --teacher open; no other teacher uses Audiobox")
        if self.heads and not (self.data and self.teacher_bundle and self.int8):
            raise TinyEvalError("--heads fits them on a finished int8 student; give --teacher BUNDLE and --data PATH")
        if self.heads and self.teacher_bundle and Manifest.load(self.teacher_bundle).taste:
            raise TinyEvalError(f"{self.teacher}: is tuned; fit the heads of its base, then tune that again")
        if (self.limit or self.columns) and not self.data:
            raise TinyEvalError("--limit and --column apply to the rows of --data; add --data PATH")
        if self.epochs is not None and not 0 <= self.epochs < float("inf"):
            raise TinyEvalError(f"--epochs {self.epochs}: give a number of passes over the data, 0 or more")
        if (start := self.start) and not (start / _MASTER_FOLDER).is_dir():
            raise TinyEvalError(f"{start}: has no {_MASTER_FOLDER}/, so it is not a student that can be exported again")

    def destination(self) -> Path:
        size = Manifest.load(self.start).size if self.start else self.size
        name = f"tiny-eval-{size}-{'int8' if self.int8 else 'float'}"
        return self.out or next(p for n in count(1) if not (p := Path(name if n == 1 else f"{name}-{n}")).exists())

    def command_line(self) -> str:
        """For the bundle's record: every option that decides the result, with each path cut to its last part."""
        lyrics = base_name(self.lyrics) if self.lyrics and Path(self.lyrics).exists() else self.lyrics
        options = [
            ("--quantize", "int8" if self.int8 else "none"),
            ("--teacher", self.teacher and base_name(self.teacher)),
            ("--data", self.data and base_name(self.data)),
            *(("--column", f"{ours}={theirs}") for ours, theirs in self.columns.items()),
            ("--size", None if self.heads else self.size),
            ("--epochs", None if self.epochs is None else f"{self.epochs:g}"),
            ("--audiobox-clips", self.audiobox_clips),
            ("--seed", self.seed if self.trains or self.heads else None),
            ("--limit", self.limit),
            ("--lyrics", lyrics),
        ]
        words = [str(word) for option in options if option[1] is not None for word in option]
        flags = (
            ["--heads"] * self.heads
            + ["--from-scratch"] * self.from_scratch
            + ["--waveform-input"] * self.waveform_input
        )
        return shlex.join(["tiny-eval", "export", *words, *flags])
