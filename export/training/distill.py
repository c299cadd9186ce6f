"""The stage that distills a teacher's two scores, such as CMI-RM's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from tiny_eval.export.data.splits import require_enough
from tiny_eval.export.hardware import best_device, fast_dtype
from tiny_eval.export.training import calibration, finetune
from tiny_eval.export.training.distill_checks import HeldOutLabels
from tiny_eval.export.training.distill_clips import STEPS_PER_ENCODER_STEP, ClipFitter, Label, Shift
from tiny_eval.export.training.distill_labels import (
    CONTEXTS,
    NO_PROMPT,
    Condition,
    Conditions,
    Segment,
    TeacherLabeller,
    extra_contexts,
    usable_segments,
)
from tiny_eval.export.training.distill_mixtures import Mixer, Mixture
from tiny_eval.export.training.finetune import FineTuner, LabelledClip, Query
from tiny_eval.export.training.run import MAX_CHECKED_CLIPS, Schedule, TrainingRun, reference_sample
from tiny_eval.io.terminal import say, track
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.manifest import FLOAT_AUDIO_FILE, Manifest

SCHEDULE = Schedule(epochs=20, fewest_steps=300, most_steps=40_000)
_LICENCE_JOINER = "; and "


def load_bundle_teacher(folder: Path) -> Bundle:
    has_cuda = best_device().type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    # A GPU runs float graphs only, and a `full` bundle in int8 has none.
    has_float = Manifest.load(folder).precision == "float" or (folder / FLOAT_AUDIO_FILE).exists()
    return Bundle.load(folder, "cuda" if has_cuda and has_float else "cpu")


def _load_teacher(run: TrainingRun) -> Bundle:
    """CMI-RM labels in torch: that needs no conversion first, and uses any GPU that torch has."""
    if folder := run.job.teacher_bundle:
        teacher = load_bundle_teacher(folder)
        run.revisions[teacher.manifest.name] = teacher.manifest.fingerprint
        return teacher
    from tiny_eval.export.teachers.cmi_rm.checkpoint import locate

    checkpoint = locate(run.job.cmi_rm_path)
    parts = checkpoint.load()
    run.revisions |= checkpoint.revisions(parts)
    return parts.as_bundle(best_device(), fast_dtype(best_device()))


def _label(
    run: TrainingRun, segments: Sequence[Segment], conditions: Conditions, label: TeacherLabeller, extra: int
) -> tuple[list[LabelledClip], list[Label]]:
    """Each segment with its labels that are of the audio as it is; and all labels, with `extra` for each segment."""

    def query(segment: Segment, condition: Condition) -> Query:
        prompt, lyrics, reference = condition
        return Query(run.windows(segment.clip), prompt, lyrics, run.windows(reference.clip) if reference else ())

    labels: list[Label] = []
    examples, mix = [], Mixer(conditions, label)
    for segment in track(segments, "Labelling", len(segments)):
        rows = [Mixture(one, Shift(), Shift(), label(segment, one)) for one in conditions(segment, extra)]
        audio, unshifted = rows[0].labels["audio"], slice(len(rows))
        rows += mix(segment, rows[0].condition, audio, CONTEXTS + extra - len(rows))
        queries = [query(segment, row.condition) for row in rows]
        scores, prompts = (torch.tensor(np.array([row.labels[key] for row in rows])) for key in ("scores", "prompt"))
        examples.append(LabelledClip(queries[unshifted], scores[unshifted], torch.tensor(audio), prompts[unshifted]))
        labels += map(Label, queries, scores, prompts, (r.shift for r in rows), (r.reference_shift for r in rows))
    return examples, labels


def _fit(run: TrainingRun, examples: Sequence[LabelledClip], labels: Sequence[Label], steps: int) -> FineTuner:
    """First the whole student, on crops. Then the clip head, on whole clips."""
    tuner = FineTuner(run.student, run.windows, finetune.FROM_TEACHER)
    finetune.fit_teacher_scores(tuner, examples, NO_PROMPT, steps, run.checkpoint("distill", steps))
    vectors = calibration.window_vectors(run.student.audio, run.mels, range(len(run.mels.lengths)))
    fitter = ClipFitter(run.student, vectors, run.windows.seconds, [example.queries[0].windows for example in examples])
    steps *= STEPS_PER_ENCODER_STEP
    embeddings = torch.stack([example.audio_embedding for example in examples])
    fitter.fit(labels, embeddings, steps, run.checkpoint("whole clips", steps))
    return tuner


def distill(run: TrainingRun) -> None:
    if not run.job.distills:
        return
    assert run.job.start
    training, held_out = run.data.split(usable_segments(run.data.recordings), lambda segment: segment.recording.group)
    require_enough(len(training), len(held_out))
    teacher, initial = _load_teacher(run), Bundle.load(run.job.start)
    conditions, label = Conditions(training, initial), TeacherLabeller(teacher)
    say(f"Labelling {len(training) + len(held_out[:MAX_CHECKED_CLIPS])} clips and pieces with {teacher.manifest.name}.")
    extra = extra_contexts(len(training), 1 if run.job.limit else run.job.epochs)
    examples, labels = _label(run, training, conditions, label, extra)
    validation = HeldOutLabels(held_out[:MAX_CHECKED_CLIPS], conditions, label)
    taught = teacher.manifest
    del teacher, label  # CMI-RM's 3 GB are not needed for training

    steps = SCHEDULE.steps(len(examples), run.job)
    tuner = _fit(run, examples, labels, steps)
    wholes = [(example, segment) for example, segment in zip(examples, training, strict=True) if segment.whole is None]
    sample = reference_sample(wholes)
    outputs = tuner.scores([example.queries[0] for example, _ in sample])
    run.reference = [segment.recording for _, segment in sample]
    licences = _LICENCE_JOINER.join([taught.licence, run.manifest.licence]).split(_LICENCE_JOINER)
    run.manifest = replace(
        run.manifest,
        name=f"{run.manifest.size}-from-{taught.name}",
        teachers=list(dict.fromkeys([*taught.teachers, *run.manifest.teachers])),
        licence=_LICENCE_JOINER.join(dict.fromkeys(licences)),
        calibration=calibration.with_limits(taught.calibration, outputs),
        taste=None,  # it is in the weights now
    )
    run.findings.append(
        f"{len(wholes):,} whole clips of up to 120 s and {len(examples) - len(wholes):,} pieces of 30 s, "
        f"under {CONTEXTS + extra} contexts each, trained on for {steps:,} steps."
    )
    run.checks.append(lambda bundle: validation.findings(bundle, initial))
