"""The state of one training run, which each stage reads and adds to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from scipy import stats

from tiny_eval.export.data.dataset import Recording, TrainingData
from tiny_eval.export.data.mel_store import MelStore
from tiny_eval.export.job import OPEN, Job
from tiny_eval.export.parts import Parts
from tiny_eval.export.student.model import Student
from tiny_eval.export.training import calibration
from tiny_eval.export.training.finetune import CLIPS_PER_BATCH, WindowStore
from tiny_eval.io.cache import cache_folder
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.fingerprint import digest
from tiny_eval.model.manifest import Calibration, Manifest

MAX_CHECKED_CLIPS = 400
_MAX_REFERENCE_CLIPS = 4000
Item = TypeVar("Item")


@dataclass(frozen=True)
class Schedule:
    """How long a stage trains when --epochs is not given."""

    epochs: float
    fewest_steps: int
    most_steps: int

    def steps(self, examples: int, job: Job) -> int:
        steps = math.ceil((self.epochs if job.epochs is None else job.epochs) * max(1, examples / CLIPS_PER_BATCH))
        if job.epochs is not None or job.limit:  # a trial on a few rows should be quick
            return steps
        return min(max(steps, self.fewest_steps), self.most_steps)


@dataclass
class TrainingRun:
    job: Job
    data: TrainingData
    student: Student
    manifest: Manifest
    checkpoints: list[Path] = field(default_factory=list)
    reference: list[Recording] = field(default_factory=list)  # the clips whose scores give the percentiles
    fit_slope: Callable[[Bundle], Calibration] | None = None  # from held-out votes, on the finished bundle
    # The rest goes into the bundle's record, and so onto its card.
    revisions: dict[str, str] = field(default_factory=dict)  # of each model used
    findings: list[str] = field(default_factory=list)
    checks: list[Callable[[Bundle], list[str]]] = field(default_factory=list)  # more findings, on the finished bundle

    def __post_init__(self) -> None:
        self.mels = MelStore(self.manifest.front_end)
        self.windows = WindowStore(self.mels)

    @property
    def parts(self) -> Parts:
        student = self.student.cpu()
        parameters = sum(parameter.numel() for parameter in student.parameters())
        return Parts(
            student.audio, student.text, student.head, student.tokenizer, replace(self.manifest, parameters=parameters)
        )

    def calibrated(self, bundle: Bundle) -> Bundle:
        """The finished bundle, with the percentiles and the slope of the scores that it gives."""
        rule, scores = bundle.manifest.calibration, calibration.runtime_scores(bundle, self.reference)
        heard = [recording for recording, score in zip(self.reference, scores, strict=True) if score]
        if found := [score for score in scores if score]:
            # Any other teacher has a slope of its own, which comes with its scale.
            assumed = self.job.teacher == OPEN
            rule = (
                calibration.measured_scale(rule, found, heard) if assumed else calibration.with_percentiles(rule, found)
            )
        bundle = replace(bundle, manifest=replace(bundle.manifest, calibration=rule))
        if self.fit_slope:
            bundle = replace(bundle, manifest=replace(bundle.manifest, calibration=self.fit_slope(bundle)))
        return bundle

    def checkpoint(self, stage: str, steps: int) -> Path:
        """Where a stage saves its state. Only a run with the same data, teachers, seed and earlier stages finds it."""
        earlier = [path.name for path in self.checkpoints]
        key = repr((self.job.size, self.job.seed, self.data.digest, self.revisions, earlier, stage, steps))
        self.checkpoints.append(cache_folder() / "runs" / digest(key))
        return self.checkpoints[-1]


def reference_sample(items: list[Item]) -> list[Item]:
    return items[:: 1 + len(items) // _MAX_REFERENCE_CLIPS]


def srcc_text(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{stats.spearmanr(ours, theirs)[0]:.3f}" if len(set(ours)) > 1 and len(set(theirs)) > 1 else "undefined"
