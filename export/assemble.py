"""Write a bundle from each kind of model: its graphs, the added parts, the record and the card."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.windows import WindowStream
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.data.dataset import TrainingData
from tiny_eval.export.job import Job
from tiny_eval.export.onnx.package import synthetic_clips, write_graphs
from tiny_eval.export.onnx.waveform import WAVEFORM_FILE, write_waveform_graph
from tiny_eval.export.parts import Parts
from tiny_eval.export.preflight import check_destination
from tiny_eval.export.student.model import Student
from tiny_eval.export.training.run import TrainingRun
from tiny_eval.io.bundle_folder import GRAPH_FILES, HEAD_FILES
from tiny_eval.io.staging import staging_folder
from tiny_eval.io.terminal import say
from tiny_eval.model import asr
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.model.card import CARD_FILE, Step, with_step, write_card
from tiny_eval.model.fingerprint import seal
from tiny_eval.model.manifest import Manifest


def from_student(job: Job, out: Path) -> Manifest:
    """From a student's master weights and activation ranges, with no audio and no download."""
    assert job.start
    student, manifest = Student.load(job.start), Manifest.load(job.start)
    parts = Parts(student.audio, student.text, student.head, student.tokenizer, manifest)
    with staged(out) as folder:
        # Graphs that are not exported again stay as they are.
        for name in ("master", *GRAPH_FILES - {WAVEFORM_FILE}):
            _copy(job.start / name, folder / name)
        fidelity = write_graphs(parts, folder, job.int8, [], synthetic_clips(16, 6, 100))
        step = Step(job.command_line(), revisions={manifest.name: manifest.fingerprint}, findings=[fidelity])
        return finish(job, folder, step)


def with_heads(job: Job, data: TrainingData, out: Path) -> Manifest:
    """The student's audio encoder, unchanged, with all that is fitted on it."""
    from tiny_eval.export.heads.stage import fit_heads

    assert job.start
    manifest, card = Manifest.load(job.start), (job.start / CARD_FILE).read_text(encoding="utf-8")
    with staged(out) as folder:
        for name in ("master", "tokenizer.json", *GRAPH_FILES - HEAD_FILES - {WAVEFORM_FILE}):
            _copy(job.start / name, folder / name)
        replace(manifest, asr=None).save(folder)
        findings = fit_heads(folder, data, card, job.seed)
        revisions = {manifest.name: manifest.fingerprint}
        return finish(job, folder, Step(job.command_line(), job.seed, revisions, data.digest, data.sources, findings))


def from_cmi_rm(job: Job, data: TrainingData | None, out: Path) -> Manifest:
    from tiny_eval.export.teachers.cmi_rm.checkpoint import locate

    calibration, checks = synthetic_clips(12, 4, 0), synthetic_clips(10, 3, 100)
    if data:
        clips = _audible([recording.clip for recording in data.recordings], 24, 5)
        calibration, checks = [*calibration[:4], *clips[0::2]], [*clips[1::2], *checks][:12]
    checkpoint, findings = locate(job.cmi_rm_path), ["No training: these are the checkpoint's own weights, converted."]
    if job.int8:
        findings.append(f"Activation ranges were measured on {'the data' if data else 'synthesised audio'}.")
    parts = checkpoint.load()
    with staged(out) as folder:
        findings.append(write_graphs(parts, folder, job.int8, calibration, checks))
        return finish(job, folder, Step(job.command_line(), None, checkpoint.revisions(parts), findings=findings))


def from_training(job: Job, run: TrainingRun, out: Path) -> Manifest:
    data = run.data
    training, held_out = ([r.clip for r in part] for part in data.split(data.recordings, lambda r: r.group))
    calibration = [*_audible(training, 400, 10), *synthetic_clips(8, 10, 0)]
    checks = [*_audible(held_out, 200, 10), *synthetic_clips(8, 6, 100)]
    run.student.round_to_master_precision()
    with staged(out) as folder:
        # A refined encoder stays near its start, whose heads still serve until `--heads` fits them again.
        for name in HEAD_FILES if job.start else ():
            _copy(Path(str(job.start), name), folder / name)
        fidelity = write_graphs(run.parts, folder, job.int8, calibration, checks)
        run.student.save(folder)
        bundle = run.calibrated(Bundle.load(folder))
        bundle.manifest.save(folder)
        findings = [*run.findings, *(line for check in run.checks for line in check(bundle)), fidelity]
        step = Step(job.command_line(), job.seed, run.revisions, data.digest, data.sources, findings)
        manifest = finish(job, folder, step)
    for path in run.checkpoints:  # kept until now, so that a failure above loses no training
        path.unlink(missing_ok=True)
    return manifest


def finish(job: Job, folder: Path, step: Step) -> Manifest:
    """Add the ASR model and the waveform graph, if the job asks for them or its teacher has them. Then seal."""
    manifest, teacher = Manifest.load(folder), job.teacher_bundle
    if job.lyrics:
        from tiny_eval.export.onnx.whisper import locate

        whisper = locate(job.lyrics)
        manifest = replace(manifest, asr=whisper.export(folder, job.int8))
        step = replace(step, revisions=step.revisions | whisper.revisions)
    elif teacher:
        _copy(teacher / asr.FOLDER, folder / asr.FOLDER)
        manifest = replace(manifest, asr=Manifest.load(teacher).asr)
    if job.waveform_input or (teacher and (teacher / WAVEFORM_FILE).exists()):
        write_waveform_graph(folder, manifest.front_end)
    manifest = seal(folder, with_step(manifest, step, job.start))
    if manifest.asr:
        Bundle.load(folder).score(synthetic_clips(1, 3, 0)[0], Context(lyrics="Can this be heard?"))
    write_card(folder, manifest)
    say("\n".join(step.findings))
    return manifest


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder to build in, which replaces `out` if the block ends well and vanishes if it does not."""
    with staging_folder(out) as new:
        yield new
        for path in new.rglob("*"):  # some libraries write through private temporary files
            path.chmod(new.stat().st_mode & (0o777 if path.is_dir() else 0o666))
        check_destination(out)  # hours may have passed since it was first checked


def _copy(source: Path, target: Path) -> None:
    """If it exists, and without its permissions: an installed package's files may be read-only."""
    if source.is_dir():
        target.mkdir()
        for path in source.iterdir():
            _copy(path, target / path.name)
    elif source.exists():
        shutil.copyfile(source, target)


def _audible(clips: Sequence[Clip], most: int, seconds: float) -> list[Clip]:
    """A spread of the clips that can be heard, each cut to its first `seconds` of sound."""
    found = []
    for clip in clips[:: max(1, len(clips) // most)]:
        try:
            window = next(iter(WindowStream(clip, FrontEnd())), None)
        except TinyEvalError:
            continue
        if window:
            found.append(replace(clip, start_time=window.start, end_time=min(window.end, window.start + seconds)))
    return found[:most]
