"""How long each stage of training will take here, from timing one clip and one batch.

A network takes as long with blank weights as with its own, so a teacher is timed before it is downloaded.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

import torch

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.windows import load_mono
from tiny_eval.export.data.dataset import TrainingData
from tiny_eval.export.data.survey import Survey
from tiny_eval.export.hardware import best_device, fast_dtype, keep_freed_memory, mixed_precision, teacher_dtype
from tiny_eval.export.job import OPEN, Job
from tiny_eval.export.parts import Parts
from tiny_eval.export.student.audio_encoder import AudioEncoder
from tiny_eval.export.student.model import SIZES
from tiny_eval.export.training import distill, preferences, pretrain
from tiny_eval.export.training.distill_clips import STEPS_PER_ENCODER_STEP
from tiny_eval.export.training.distill_labels import CONTEXTS, PIECE_SECONDS, WHOLE_SECONDS, extra_contexts
from tiny_eval.export.training.finetune import CLIPS_PER_BATCH, FROM_PEOPLE, FROM_TEACHER
from tiny_eval.export.training.pretrain_labels import is_tagged, is_taught
from tiny_eval.model.bundle import Bundle

_TIMED_SECONDS = 4.0  # of the first clip
_TIMED_CROPS = 6
_TIMED_FRAMES = 200  # about the mean of the crops that the open teachers train on
_MUSICNN_SHARE, _WHISPER_SHARE = 0.15, 0.1  # their times, over Audiobox's
_CLIP_HEAD_STEP_SECONDS = 0.03  # on any machine, since its arrays are small
_STEP_OVERHEAD = 1.5  # a whole step, with its text, head and optimiser, over the audio encoder's part


def _timed(work: Callable[[], object], warm_up: Callable[[], object]) -> float:
    warm_up()  # a first call compiles kernels and fills caches
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _seconds_per_crop(size: str) -> float:
    """Of training, forwards and backwards."""
    device = best_device()
    encoder = AudioEncoder(SIZES[size].audio, FrontEnd()).to(device).eval()
    mel = torch.zeros(_TIMED_CROPS, _TIMED_FRAMES, FrontEnd.mel_bands, device=device)

    def step() -> float:
        with mixed_precision(device):
            total = encoder(mel)[0].sum()
        total.backward()
        return total.item()  # waits for a GPU

    return _STEP_OVERHEAD * _timed(step, step) / _TIMED_CROPS


def _blank(outline: Parts) -> Bundle:
    for module in outline.modules().values():
        for tensor in module.to_empty(device=best_device()).state_dict().values():
            tensor.zero_()
    return outline.as_bundle(best_device(), fast_dtype(best_device()))


def _teacher_seconds(teacher: Bundle, audio: Survey) -> tuple[float, float]:
    """To encode a second of audio, and to score an encoding under one context."""
    first, seconds = audio.first, min(_TIMED_SECONDS, audio.seconds[0])
    clip, brief = (replace(first.clip, end_time=first.clip.start_time + length) for length in (seconds, 0.5))
    encoding = teacher.encode(brief)
    context = first.prompt, first.lyrics, encoding
    encoding_time = _timed(lambda: teacher.encode(clip), lambda: None)
    score = partial(teacher.run_head, encoding, *context)
    scoring_time = _timed(score, score) if encoding.frames else 0.0
    return encoding_time / seconds, scoring_time


def _audiobox_seconds(audio: Survey) -> float:
    """To label a second of audio."""
    from tiny_eval.export.teachers import audiobox

    network = audiobox.Audiobox(teacher_dtype(best_device()), pretrained=False).to(best_device())
    samples = load_mono(audio.first.clip, replace(audiobox.FRONT_END, max_seconds=_TIMED_SECONDS))
    window = torch.from_numpy(samples).to(best_device())
    elapsed = _timed(lambda: network.label(window)[0].tolist(), lambda: network.label(window[:4000])[0].tolist())
    return elapsed * audiobox.SAMPLE_RATE / len(samples)


def stage_seconds(job: Job, data: TrainingData, audio: Survey, cmi_rm: Parts | None) -> dict[str, float]:
    """`cmi_rm` is its outline, where it is the teacher."""
    keep_freed_memory()
    recordings, stages = data.recordings, {}
    training_clips = len(data.split(recordings, lambda recording: recording.group)[0])
    per_frame = CLIPS_PER_BATCH * _seconds_per_crop(job.size) / _TIMED_FRAMES

    def step(crop_frames: int) -> float:
        """Seconds, with one crop of each clip. A crop is no longer than its clip."""
        return per_frame * mean(min(crop_frames, s * FrontEnd().frame_rate) for s in audio.seconds)

    pieces = [math.ceil(min(seconds, WHOLE_SECONDS) / PIECE_SECONDS - 0.05) for seconds in audio.seconds]
    if job.teacher == OPEN:
        clean = sum(not recording.fields.get("flaw") for recording in recordings)
        taught, tagged = (sum(map(is_given, recordings)) for is_given in (is_taught, is_tagged))
        labels = min(taught, job.audiobox_clips or taught) + _WHISPER_SHARE * taught + _MUSICNN_SHARE * tagged
        stages["Labelling"] = _audiobox_seconds(audio) * mean(audio.seconds) * labels
        windows = mean(math.ceil(seconds / FrontEnd.window_seconds - 0.025) for seconds in audio.seconds)
        steps = pretrain.schedule(job).steps(round(clean * windows * training_clips / len(recordings)), job)
        stages["Learning from the teachers"] = steps * step(_TIMED_FRAMES) * (2 if clean < len(recordings) else 1)
    if job.distills:
        teacher = _blank(cmi_rm) if cmi_rm else distill.load_bundle_teacher(job.teacher_bundle or Path())
        per_second, per_context = _teacher_seconds(teacher, audio)
        encoded_seconds = mean(min(seconds, WHOLE_SECONDS) for seconds in audio.seconds)
        segments = mean(count + (count > 1) for count in pieces)
        contexts = CONTEXTS + extra_contexts(round(training_clips * segments), 1 if job.limit else job.epochs)
        stages["Labelling"] = len(recordings) * (encoded_seconds * per_second + segments * contexts * per_context)
        crops = mean(count * (1 + (count > 1)) for count in pieces) / segments
        steps = distill.SCHEDULE.steps(round(training_clips * segments), job)
        stages["Learning from the teacher"] = steps * step(FROM_TEACHER.crop_frames) * crops
        stages["Learning whole clips"] = steps * STEPS_PER_ENCODER_STEP * _CLIP_HEAD_STEP_SECONDS
    training_rows = data.split(data.rows, lambda row: row.group)[0]
    if judgements := sum(len(row.example.votes) + len(row.example.ratings) for row in training_rows):
        sides = mean(len(row.request.clips) for row in training_rows)
        stages["Learning from people"] = (
            preferences.SCHEDULE.steps(judgements, job) * step(FROM_PEOPLE.crop_frames) * sides * mean(pieces)
        )
    return stages
