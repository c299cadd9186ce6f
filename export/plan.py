"""Check the teachers and the disk without a large download, then say what will be done and how long it will take."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tiny_eval.errors import TinyEvalError
from tiny_eval.export.cache import check_label_cache
from tiny_eval.export.data.dataset import TrainingData
from tiny_eval.export.data.survey import Survey
from tiny_eval.export.job import OPEN, Job
from tiny_eval.export.parts import Parts
from tiny_eval.export.preflight import Space, check_space, size_text
from tiny_eval.export.student.model import Student
from tiny_eval.io.cache import cache_folder
from tiny_eval.io.terminal import say

_STUDENT_BYTES = 100e6  # the largest size, with its master weights and intermediate graphs
_COPIES_WHILE_EXPORTING = 3  # of a model's float weights: its graph, that graph simplified, and the result
_CACHE_BYTES_PER_SECOND = 25e3  # of audio: 6.4 kB of log-mel, held twice, and the teachers' embeddings
_CHECKPOINT_BYTES = 300e6


@dataclass
class _Needs:
    download: int = 0  # bytes
    bundle: float = _STUDENT_BYTES
    cmi_rm: Parts | None = None  # without its weights


def _check_models(job: Job) -> _Needs:
    """Fetches configs, tokenizers and the headers of weights, but no weights."""
    needs = _Needs()
    if job.trains:
        check_label_cache()
    if job.start:
        Student.load(job.start)
    if job.uses_cmi_rm:
        from tiny_eval.export import hub
        from tiny_eval.export.teachers.cmi_rm.checkpoint import locate

        checkpoint = locate(job.cmi_rm_path)
        needs.download += 0 if checkpoint.weights else hub.CMI_RM.bytes_to_download()
        needs.cmi_rm = checkpoint.outline()
        if job.size == "full":
            needs.bundle = _COPIES_WHILE_EXPORTING * 4 * needs.cmi_rm.manifest.parameters
    if job.teacher == OPEN:
        from tiny_eval.export import hub
        from tiny_eval.export.teachers import musicnn

        musicnn.check_obtainable(cache_folder())
        needs.download += hub.AUDIOBOX.bytes_to_download() + hub.WHISPER.bytes_to_download()
        needs.download += 0 if job.start else hub.SENTENCE_ENCODER.bytes_to_download()
    if job.lyrics:
        from tiny_eval.export.onnx import whisper

        repository = whisper.locate(job.lyrics).repository
        size = 0
        with suppress(TinyEvalError):  # its weights may be in shards or in another format, which transformers finds
            size = repository.bytes_to_download() if repository else 0
        needs.download += size
        needs.bundle += _COPIES_WHILE_EXPORTING * size
    return needs


def _duration_text(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{math.ceil(seconds / 60)} min"


def _data_lines(data: TrainingData, seconds: float) -> list[str]:
    held_out = data.split(data.recordings, lambda recording: recording.group)[1]
    votes, ratings = (sum(len(getattr(row.example, kind)) for row in data.rows) for kind in ("votes", "ratings"))
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in data.left_out.items())
    prompted = sum(bool(recording.prompt) for recording in data.recordings)
    return [
        f"{len(data.recordings):,} clips, about {_duration_text(seconds)} of audio; "
        f"{prompted:,} have a prompt and {len(held_out):,} are held out",
        f"{votes:,} votes and {ratings:,} ratings",
        f"{data.left_out.total():,} rows refused" + (f": {reasons}" if reasons else ""),
    ]


def check_and_print(job: Job, data: TrainingData | None, audio: Survey | None, out: Path) -> None:
    needs = _check_models(job)
    seconds = len(data.recordings) * sum(audio.seconds) / len(audio.seconds) if data and audio else 0.0
    spaces = [Space(out.resolve().parent, needs.bundle, "the bundle", "--out")]
    if needs.download:
        from tiny_eval.export import hub

        spaces.append(Space(hub.cache_folder(), needs.download, "downloads", "HF_HOME"))
    if job.trains:
        size = _CHECKPOINT_BYTES + seconds * _CACHE_BYTES_PER_SECOND
        spaces.append(Space(cache_folder(), size, "labels and checkpoints", "TINY_EVAL_CACHE"))
    check_space(spaces)
    lines = _data_lines(data, seconds) if data else []
    lines.append(f"{size_text(needs.download)} to download, {size_text(sum(s.size for s in spaces))} of disk in all")
    say("\n  ".join([f"Plan for {out}:", *lines]))
    if data and audio and job.trains:
        from tiny_eval.export.hardware import best_device
        from tiny_eval.export.training.estimate import stage_seconds

        stages = stage_seconds(job, data, audio, needs.cmi_rm)
        if job.teacher_bundle and not job.distills:
            say(f"  {job.teacher} is the student itself, so that stage is skipped")
        for name, duration in stages.items():
            say(f"  {name}: about {_duration_text(duration)}")
        say(
            f"  Expected time: about {_duration_text(sum(stages.values()))} on this {best_device().type.upper()}, "
            "measured on a first clip, besides downloads and less whatever is cached"
        )
