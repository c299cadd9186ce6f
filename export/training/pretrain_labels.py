"""Cut clips into windows and have the open teachers label them."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from tiny_eval.audio.windows import WindowStream
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.data.dataset import Recording
from tiny_eval.export.data.mel_store import MelStore
from tiny_eval.export.teachers import musicnn
from tiny_eval.export.teachers.open import OpenTeachers
from tiny_eval.export.training.excerpts import MUSIC_ORIGINS, Excerpt
from tiny_eval.io.terminal import say, track
from tiny_eval.model.fingerprint import digest

_CORPUS_FIELDS = {f.name for f in fields(Excerpt)} - {
    *("mel", "group", "family", "prompt", "aesthetics", "speech", "tags", "recording")
}
_VOICE_TAGS = ("MTT/vocal", "MTT/vocals", "MTT/singing", "MTT/male", "MTT/female")
_VOICE_DOUBT = (-3.5, -1.3)  # between these logits musicnn's word on a voice is not taken
_GENERATED_ODDS = 2.5  # how much likelier Audiobox is to be given generated music, which is what users score


def _corpus_row(recording: Recording) -> dict[str, Any]:
    """A row from the corpus recipe says what is known of its clip. Any other row's windows count as clean."""
    return recording.fields if "family" in recording.fields else {}


def is_taught(recording: Recording) -> bool:
    return bool(_corpus_row(recording).get("teach", True))


def is_tagged(recording: Recording) -> bool:
    """musicnn has little to say of what is not music, and a rendered score's instruments are known without it."""
    row = _corpus_row(recording)
    is_music = row.get("origin", "generated") in MUSIC_ORIGINS
    return (
        not row.get("flaw")
        and not row.get("twin")
        and (is_music or (is_taught(recording) and row["origin"] != "mixed"))
    )


def audiobox_order(recordings: Sequence[Recording]) -> list[Recording]:
    """The taught ones, in an order that follows from each one's name alone: a larger budget only adds to the labels."""

    def place(recording: Recording) -> float:
        row = _corpus_row(recording)
        lot = int(digest(str(recording.fields.get("sample_id") or recording.clip.name))[:12], 16)
        return lot / (_GENERATED_ODDS if row.get("origin") == "generated" and not row.get("flaw") else 1)

    return sorted(filter(is_taught, recordings), key=place)


def label(recordings: Sequence[Recording], mels: MelStore, teachers: OpenTeachers, budget: int | None) -> list[Excerpt]:
    """Audiobox labels at most `budget` clips."""
    rate, excerpts = mels.front_end.sample_rate, []
    voice_tags = [musicnn.TAGS.index(tag) for tag in _VOICE_TAGS]
    rated = set(map(id, audiobox_order(recordings)[:budget]))
    for number, recording in enumerate(track(recordings, "Labelling", len(recordings))):
        row = _corpus_row(recording)
        known = {name: value for name, value in row.items() if name in _CORPUS_FIELDS}
        try:
            for index, window in enumerate(WindowStream(recording.clip, mels.front_end)):
                family = f"{row.get('family', number)}/{index}"
                excerpt = Excerpt(mels.add(window.samples), recording.group, family, prompt=recording.prompt, **known)
                excerpt.recording = recording
                if id(recording) in rated:
                    excerpt.aesthetics = teachers.aesthetics(window.samples, rate)
                if is_taught(recording):
                    excerpt.speech = teachers.speech(window.samples, rate)
                if is_tagged(recording):
                    excerpt.tags = teachers.tags(window.samples, rate)
                    sung = excerpt.tags["logits"][voice_tags].max()
                    if excerpt.voice is None and np.searchsorted(_VOICE_DOUBT, sung) != 1:
                        excerpt.voice = bool(sung > _VOICE_DOUBT[1])
                excerpts.append(excerpt)
        except TinyEvalError as error:
            say(f"Left out: {error}")
    return excerpts
