"""The stage that trains from the open teachers: label, train both encoders, calibrate."""

from dataclasses import replace

import numpy as np
import torch

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.windows import WindowStream
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.export import hub
from tiny_eval.export.data.splits import require_enough
from tiny_eval.export.job import OPEN, Job
from tiny_eval.export.teachers import musicnn
from tiny_eval.export.teachers.open import OpenTeachers
from tiny_eval.export.training import audio_trainer, calibration, text_trainer
from tiny_eval.export.training.excerpts import Excerpt, clean_music, families
from tiny_eval.export.training.finetune import Query
from tiny_eval.export.training.pretrain_labels import label
from tiny_eval.export.training.run import MAX_CHECKED_CLIPS, Schedule, TrainingRun, reference_sample, srcc_text
from tiny_eval.export.training.targets import set_label_scales
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Bundle, Context

OPEN_TEACHERS = [
    "Audiobox Aesthetics (facebook/audiobox-aesthetics, CC BY 4.0)",
    "musicnn, MagnaTagATune and Million Song models (ISC)",
    "Whisper-tiny's encoder (openai/whisper-tiny, Apache-2.0)",
    "sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0)",
]
OPEN_LICENCE = "CC BY 4.0, inherited from Audiobox Aesthetics; the training audio has terms of its own"


# From scratch, these are the epochs that the shipped sizes had.
_SCHEDULES = {size: Schedule(epochs, 60, 100_000) for size, epochs in {"nano": 11, "small": 20, "base": 20}.items()}
_REFINING_SCHEDULE = Schedule(6, 60, 100_000)


def schedule(job: Job) -> Schedule:
    return _REFINING_SCHEDULE if job.start else _SCHEDULES[job.size]


def pretrain(run: TrainingRun) -> None:
    """A new student trains its audio encoder, then its text encoder. A trained one refines only the former."""
    if run.job.teacher != OPEN:
        return
    student, teachers, is_new = run.student, OpenTeachers(), run.job.start is None
    repositories = [hub.AUDIOBOX, hub.WHISPER, *[hub.SENTENCE_ENCODER] * is_new]
    run.revisions |= {"musicnn": musicnn.VERSION} | {one.name: one.revision for one in repositories}
    excerpts = label(run.data.recordings, run.mels, teachers, run.job.audiobox_clips)
    training, held_out = run.data.split(excerpts, lambda excerpt: excerpt.group)
    require_enough(sum(excerpt.is_clean and bool(excerpt.aesthetics) for excerpt in training), len(held_out))
    hours = sum(run.mels.lengths) / run.mels.front_end.frame_rate / 3600
    taught = sum(bool(excerpt.aesthetics) for excerpt in training)
    heard = sum(bool(excerpt.speech) for excerpt in training)
    steps = schedule(run.job).steps(len(families(training)), run.job)
    run.findings.append(
        f"{len(training):,} windows trained on for {steps:,} steps and {len(held_out):,} held out, "
        f"{hours:.1f} hours in all; Audiobox labelled {taught:,} of the former, and Whisper {heard:,}."
    )
    if is_new:
        set_label_scales(student.head.attributes, training)
    audio_trainer.train_audio_encoder(
        student.audio,
        student.head.attributes,
        run.mels,
        training,
        steps,
        4e-3 if is_new else 2e-4,
        run.checkpoint(f"pretrain on {taught} ratings", steps),
    )
    music = clean_music(training)
    if is_new:
        _train_text_encoder(run, music)
    _calibrate(run, music, set_scale=is_new)
    run.findings += _pair_findings(run, held_out)
    rated = (e.recording.clip for e in held_out if e.recording and e.aesthetics and not e.flaw)
    clips = list(dict.fromkeys(rated))[:MAX_CHECKED_CLIPS]

    def check(bundle: Bundle) -> list[str]:
        encoded = [(clip, encoding) for clip in clips if (encoding := _encoded(bundle, clip))]
        ours = [bundle.score_encoding(encoding, Context()).musicality for _, encoding in encoded]
        theirs = [
            teachers.enjoyment_and_quality(WindowStream(clip, FrontEnd()), FrontEnd.sample_rate) for clip, _ in encoded
        ]
        return [
            f"Musicality against Audiobox CE + PQ on {len(encoded)} held-out clips: SRCC {srcc_text(ours, theirs)}."
        ]

    run.checks.append(check)


def _pair_findings(run: TrainingRun, held_out: list[Excerpt]) -> list[str]:
    """How often a held-out clean excerpt beats its copy, for each kind of flaw."""
    pairs = [(held_out[f[0]], held_out[i]) for f in families(held_out) for i in f[1:] if held_out[i].flaw]
    if not pairs:
        return []
    queries = [Query((excerpt.mel,)) for pair in pairs for excerpt in pair]
    musicality = calibration.query_scores(run.student, run.mels, queries)[:, 0]
    wins, kinds = musicality[0::2] > musicality[1::2], np.array([copy.flaw for _, copy in pairs])
    shares = (
        f"{kind.replace('_', ' ')} {wins[kinds == kind].mean():.2f} of {(kinds == kind).sum()}"
        + " (never trained on)" * (kind not in audio_trainer.FLAWS)
        for kind in np.unique(kinds)
    )
    return [f"A held-out clean excerpt beats its flawed copy, in float: {'; '.join(shares)}."]


def _train_text_encoder(run: TrainingRun, music: list[Excerpt]) -> None:
    student = run.student
    with torch.no_grad():
        vectors = calibration.window_vectors(student.audio, run.mels, [excerpt.mel for excerpt in music])
        traits = student.head.attributes(vectors).traits
    text_trainer.train_text_encoder(student, traits, [excerpt.prompt for excerpt in music], run.data.captions)


def _calibrate(run: TrainingRun, music: list[Excerpt], set_scale: bool) -> None:
    """Set the rule's limits and choose the reference clips. A new student's musicality is first standardised."""
    generated = [excerpt for excerpt in music if excerpt.origin == "generated"] or music
    sample = reference_sample(generated)
    scores = calibration.query_scores(run.student, run.mels, [Query((e.mel,), e.prompt) for e in sample])
    if set_scale:
        centre, spread = scores[:, 0].mean(), scores[:, 0].std() + 1e-3
        run.student.head.rescale(torch.tensor([1 / spread, 1]), torch.tensor([-centre / spread, 0]))
        scores[:, 0] = (scores[:, 0] - centre) / spread
    limited = calibration.with_limits(run.manifest.calibration, scores)
    run.manifest = replace(run.manifest, calibration=limited, teachers=OPEN_TEACHERS)
    run.reference = list({id(excerpt.recording): excerpt.recording for excerpt in sample if excerpt.recording}.values())


def _encoded(bundle: Bundle, clip: Clip) -> Encoding | None:
    try:
        encoding = bundle.encode(clip)
    except TinyEvalError:
        return None  # it was reported when it was labelled
    return encoding if encoding.frames else None
