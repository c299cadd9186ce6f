"""The whole course of a student: labelling, its stages in order, calibration, and what to check it on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from tiny_eval.audio import WindowStream
from tiny_eval.bundle import Bundle, Context
from tiny_eval.clip import Clip
from tiny_eval.encoder import Encoding
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.cache import digest
from tiny_eval.export.parts import Parts
from tiny_eval.export.student.model import SIZES, Student
from tiny_eval.export.teachers.open import OpenTeachers
from tiny_eval.export.training import calibration, following, listening, reading, style
from tiny_eval.export.training.data import TrainingData, judgements
from tiny_eval.export.training.following import Judgement, Learner, Query, steps_for
from tiny_eval.export.training.labelling import label
from tiny_eval.export.training.lessons import Tutor, usable_pieces
from tiny_eval.export.training.mels import MelStore
from tiny_eval.settings import FrontEnd, Manifest, cache_folder
from tiny_eval.terminal import say, track

OPEN_TEACHERS = [
    "Audiobox Aesthetics (facebook/audiobox-aesthetics, CC BY 4.0)",
    "musicnn, MagnaTagATune and Million Song models (ISC)",
    "sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0)",
]
OPEN_LICENCE = "CC BY 4.0, inherited from Audiobox Aesthetics; the training audio has terms of its own"
_MIN_CLIPS = 4
_MAX_CHECKED_CLIPS = 400
_MAX_REFERENCE_CLIPS = 4000


@dataclass
class Course:
    """A student on its way to a bundle."""

    student: Student
    manifest: Manifest
    data: TrainingData
    epochs: float | None
    mels: MelStore = field(default_factory=lambda: MelStore(FrontEnd()))
    checkpoints: list[Path] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # for the model card
    # Each is run on the finished bundle, and gives lines for the model card.
    checks: list[Callable[[Bundle], list[str]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.windows = following.window_store(self.mels)

    @property
    def parts(self) -> Parts:
        student = self.student.cpu()
        parameters = sum(parameter.numel() for parameter in student.parameters())
        return Parts(
            student.audio, student.text, student.head, student.tokenizer, replace(self.manifest, parameters=parameters)
        )

    def checkpoint(self, *settings: object) -> Path:
        """A run resumes only what was begun with the same data, teachers and starting point."""
        rows = [(request.clips[0].identity(), request.fields) for _, request, _ in self.data.examples]
        self.checkpoints.append(
            cache_folder() / "runs" / digest(repr((self.manifest, self.checkpoints, settings, rows)))
        )
        self.checkpoints[-1].parent.mkdir(exist_ok=True)
        return self.checkpoints[-1]

    def steps(self, examples: int, epochs: float, fewest: int, most: int) -> int:
        return (
            steps_for(examples, self.epochs)
            if self.epochs is not None
            else min(max(steps_for(examples, epochs), fewest), most)
        )


def from_scratch(size: str, data: TrainingData, epochs: float | None) -> Course:
    torch.manual_seed(0)
    placeholder = calibration.assumed_calibration(np.zeros((1, 2)), [""])
    manifest = Manifest(size, size, "float", FrontEnd(), placeholder, 0, [], OPEN_LICENCE, tags=style.tag_names())
    return Course(Student(SIZES[size], style.learned_tags()), manifest, data, epochs)


def _require(training: int, held_out: int) -> None:
    if training < _MIN_CLIPS or not held_out:
        raise TinyEvalError(
            f"--data gives {training} usable clips to train on and {held_out} to hold out; "
            f"give at least {2 * _MIN_CLIPS} different recordings"
        )


def _srcc(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{stats.spearmanr(ours, theirs)[0]:.3f}" if len(set(ours)) > 1 and len(set(theirs)) > 1 else "undefined"


def learn_from_open_teachers(course: Course) -> None:
    """A new student learns to listen and then to read. A trained one refines its listening, and keeps its words."""
    student, teachers, is_new = course.student, OpenTeachers(), not course.manifest.teachers
    training, held_out = course.data.split(
        label(course.data.recordings, course.mels, teachers), lambda excerpt: excerpt.group
    )
    _require(sum(excerpt.is_clean and bool(excerpt.aesthetics) for excerpt in training), len(held_out))
    hours = sum(course.mels.lengths) * course.mels.front_end.hop / course.mels.front_end.sample_rate / 3600
    taught = sum(bool(excerpt.aesthetics) for excerpt in training)
    steps = course.steps(len(listening.families(training)), 24 if is_new else 6, 60, 100_000)
    course.findings.append(
        f"{len(training):,} windows trained on for {steps:,} steps and {len(held_out):,} held out, "
        f"{hours:.1f} hours in all; Audiobox labelled {taught:,} of the former."
    )
    if is_new:
        listening.set_label_scales(student.head.hearing, training)
    listening.teach_listening(
        student.audio,
        student.head.hearing,
        course.mels,
        training,
        steps,
        4e-3 if is_new else 2e-4,
        course.checkpoint(steps),
    )
    if is_new:
        _learn_to_read(course, training, teachers.musicnn.tags)
    course.findings += _pair_findings(course, held_out)
    recordings = [
        recording
        for recording in course.data.split(course.data.recordings, lambda r: r.group)[1]
        if not recording.fields.get("flaw")
    ]
    clips = [recording.clip for recording in recordings if recording.fields.get("teach", True)][:_MAX_CHECKED_CLIPS]

    def check(bundle: Bundle) -> list[str]:
        heard = [(clip, encoding) for clip in clips if (encoding := _encoded(bundle, clip))]
        ours = [bundle.judge(encoding, Context()).musicality for _, encoding in heard]
        theirs = [
            teachers.enjoyment_and_quality(WindowStream(clip, FrontEnd()), FrontEnd.sample_rate) for clip, _ in heard
        ]
        return [f"Musicality against Audiobox CE + PQ on {len(heard)} held-out clips: SRCC {_srcc(ours, theirs)}."]

    course.checks.append(check)


def _pair_findings(course: Course, held_out: list[listening.Excerpt]) -> list[str]:
    """How often a held-out clean excerpt beats its copy, for each kind of flaw."""
    pairs = [(held_out[f[0]], held_out[i]) for f in listening.families(held_out) for i in f[1:] if held_out[i].flaw]
    if not pairs:
        return []
    queries = [Query((excerpt.mel,)) for pair in pairs for excerpt in pair]
    musicality = calibration.query_scores(course.student, course.mels, queries)[:, 0]
    wins, kinds = musicality[0::2] > musicality[1::2], np.array([copy.flaw for _, copy in pairs])
    shares = (
        f"{kind.replace('_', ' ')} {wins[kinds == kind].mean():.2f} of {(kinds == kind).sum()}"
        + " (never trained on)" * (kind not in listening.FLAWS)
        for kind in np.unique(kinds)
    )
    return [f"A held-out clean excerpt beats its flawed copy, in float: {'; '.join(shares)}."]


def _learn_to_read(course: Course, training: list[listening.Excerpt], tags: list[str]) -> None:
    """Then set the scale: over generated music, musicality has a mean of 0 and a deviation of 1."""
    student = course.student
    clean = [excerpt for excerpt in training if excerpt.is_clean]
    music = [excerpt for excerpt in clean if excerpt.origin in ("generated", "recorded")] or clean
    with torch.no_grad():
        traits = student.head.hearing(
            calibration.window_vectors(student.audio, course.mels, [e.mel for e in music])
        ).traits
    steps = min(max(len(music) // 4, 300), 1500)
    reading.teach_reading(student, traits, [excerpt.prompt for excerpt in music], course.data.captions, tags, steps)
    generated = [excerpt for excerpt in music if excerpt.origin == "generated"] or music
    sample = generated[:: 1 + len(generated) // _MAX_REFERENCE_CLIPS]
    scores = calibration.query_scores(student, course.mels, [Query((e.mel,), e.prompt) for e in sample])
    centre, spread = scores[:, 0].mean(), scores[:, 0].std() + 1e-3
    student.head.rescale(torch.tensor([1 / spread, 1]), torch.tensor([-centre / spread, 0]))
    scores[:, 0] = (scores[:, 0] - centre) / spread
    fitted = calibration.assumed_calibration(scores, [excerpt.prompt or excerpt.source for excerpt in sample])
    course.manifest = replace(course.manifest, calibration=fitted, teachers=OPEN_TEACHERS)


def _encoded(bundle: Bundle, clip: Clip) -> Encoding | None:
    try:
        encoding = bundle.encode(clip)
    except TinyEvalError:
        return None  # it was reported when it was labelled
    return encoding if encoding.frames else None


def learn_from_bundle(course: Course, teacher: Bundle, untaught: Bundle) -> None:
    """`untaught` is the student as it ships."""
    training, held_out = course.data.split(usable_pieces(course.data.recordings), lambda piece: piece.recording.group)
    _require(len(training), len(held_out))
    held_out = held_out[:_MAX_CHECKED_CLIPS]
    tutor = Tutor(teacher, untaught, training, course.windows)
    say(f"Labelling {len(training) + len(held_out)} clips of up to 30 s with {teacher.manifest.name}.")
    lessons = [
        tutor.lesson(piece) for piece in track([*training, *held_out], "Labelling", len(training) + len(held_out))
    ]
    lessons, exams = lessons[: len(training)], lessons[len(training) :]
    steps = course.steps(len(lessons), 20, 300, 40_000)
    checkpoint = course.checkpoint(teacher.manifest.label, steps)
    following.follow_teacher(Learner(course.student, course.mels), lessons, steps, checkpoint)
    own = [lesson.queries[0] for lesson in lessons[:: 1 + len(lessons) // _MAX_REFERENCE_CLIPS]]
    scores = calibration.query_scores(course.student, course.mels, own)
    course.manifest = replace(
        course.manifest,
        name=f"{course.manifest.size}-from-{teacher.manifest.name}",
        teachers=list(dict.fromkeys([*teacher.manifest.teachers, *course.manifest.teachers])),
        licence="; and ".join(dict.fromkeys([teacher.manifest.licence, course.manifest.licence])),
        calibration=calibration.with_reference(teacher.manifest.calibration, scores),
    )
    course.findings.append(
        f"{len(lessons):,} clips of up to 30 s under six contexts each, trained on for {steps:,} steps."
    )

    def agreement(bundle: Bundle) -> str:
        ours = []
        for piece in held_out:
            encoding = bundle.encode(piece.clip)
            for prompt, lyrics, reference in tutor.contexts(piece):
                score = bundle.judge(
                    encoding, Context(prompt, lyrics, bundle.encode(reference.clip) if reference else None)
                )
                ours.append((score.musicality, score.alignment))
        musicality, alignment = map(_srcc, np.array(ours).T, torch.cat([exam.scores for exam in exams]).T.tolist())
        return f"musicality {musicality}, alignment {alignment}"

    def check(bundle: Bundle) -> list[str]:
        return [
            f"SRCC with the teacher on {len(held_out)} held-out clips under six contexts each: {agreement(bundle)} "
            f"(before training: {agreement(untaught)})."
        ]

    course.checks.append(check)


def _comparisons(course: Course, held_out: list[Judgement]) -> tuple[np.ndarray, np.ndarray]:
    """Score gaps, and whether the first side won. Ratings on one scale are compared two by two."""
    rated = [judgement for judgement in held_out if len(judgement.queries) == 1]
    pairs = [judgement for judgement in held_out if len(judgement.queries) == 2 and judgement.value != 0.5]
    pairs += [
        Judgement(a.queries + b.queries, a.weights, float(a.value > b.value))
        for a, b in pairwise(sorted(rated, key=lambda judgement: judgement.scale))
        if a.scale == b.scale and a.value != b.value
    ]
    pairs = [pair for pair in pairs if pair.weights[0]] or pairs  # the probability is about overall preference
    if not pairs:
        return np.zeros(0), np.zeros(0)
    scores = calibration.query_scores(course.student, course.mels, [query for pair in pairs for query in pair.queries])
    totals = calibration.overall(course.manifest.calibration, scores)
    return totals[0::2] - totals[1::2], np.array([pair.value for pair in pairs])


def learn_from_people(course: Course) -> None:
    """Does nothing when the rows carry no votes or ratings."""
    found = judgements(course.data, course.manifest.calibration, course.windows)
    training, held_out = (
        [judgement for judgement, _ in part] for part in course.data.split(found, lambda pair: pair[1])
    )
    if not training:
        return
    before, won = _comparisons(course, held_out)
    steps = course.steps(len(training), 4, 60, 10_000)
    following.follow_people(Learner(course.student, course.mels), training, steps, course.checkpoint("people", steps))
    sample = [judgement.queries[0] for judgement in training[:: 1 + len(training) // _MAX_REFERENCE_CLIPS]]
    fitted = calibration.with_reference(
        course.manifest.calibration, calibration.query_scores(course.student, course.mels, sample)
    )
    course.findings.append(f"Then {len(training):,} votes and ratings from the data, for {steps:,} steps.")
    if len(won):
        after, _ = _comparisons(course, held_out)
        fitted = calibration.fitted_calibration(fitted, after, won)
        right, was = (np.mean((gaps >= 0) == won) for gaps in (after, before))
        course.checks.append(
            lambda _: [
                f"Agreement with {len(won)} held-out comparisons from the data, in float: "
                f"{right:.3f} (before that stage: {was:.3f})."
            ]
        )
    course.manifest = replace(
        course.manifest, calibration=fitted, teachers=[*course.manifest.teachers, "the votes and ratings in the data"]
    )
