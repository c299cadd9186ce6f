"""Cut recordings and scores into families of 10 s excerpts: one clean, the others known to be worse or just as good."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.random import Generator
from scipy import signal

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.samples import Samples
from tiny_eval.audio.windows import load_mono
from tiny_eval.bench.signals import damage
from tiny_eval.bench.signals.damage import RATE, at_level, rms
from tiny_eval.bench.signals.rooms import room
from tiny_eval.bench.signals.voices import is_unaccompanied
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.corpus import composer, improvise, scores
from tiny_eval.export.data.splits import is_held_out
from tiny_eval.io.atomic import write_text
from tiny_eval.io.terminal import say, track

WINDOW = FrontEnd().window_samples
_USUAL_LEVEL = 0.08
_TAUGHT_SHARE_OF_COPIES = 0.16  # the large teacher is slow; the other copies teach by their rank alone


@dataclass
class Excerpt:
    samples: Samples
    fields: dict[str, Any] = field(default_factory=dict)  # docs/training.md lists them


Family = list[Excerpt]
Reader = Callable[[Generator], scores.Score]


@dataclass(frozen=True)
class Work:
    """One recording or score. All that is made from one `group` lands on one side of the validation split."""

    name: str
    group: str
    fields: dict[str, Any]
    families: Callable[["Work", Generator], Iterator[Family]]


def write(work: Work, out: Path) -> list[dict[str, Any]]:
    """Make a work's excerpts, unless an earlier run did. The result depends on the work's name alone."""
    key = hashlib.sha256(work.name.encode(errors="surrogateescape")).hexdigest()[:12]
    folder = out / "audio" / key
    if not (done := folder / "rows.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = []
        for index, family in enumerate(work.families(work, np.random.default_rng(int(key, 16)))):
            headroom = max(1.0, *(float(np.abs(excerpt.samples).max()) for excerpt in family))
            for number, excerpt in enumerate(family):
                path = folder / f"{index}-{number}.flac"
                soundfile.write(path, excerpt.samples / headroom, RATE, compression_level=0)
                place = {"audio": path.relative_to(out).as_posix(), "group": work.group, "family": f"{key}-{index}"}
                rows.append({"sample_id": f"{key}-{path.stem}", **place, **work.fields, **excerpt.fields})
        write_text(done, json.dumps(rows))
    return list(json.loads(done.read_bytes()))


def write_all(works: list[Work], out: Path) -> list[dict[str, Any]]:
    """A work that cannot be read is named and left out."""
    rows = []
    for work in track(works, "Making excerpts", len(works)):
        try:
            rows += write(work, out)
        except TinyEvalError as error:
            say(f"Left out: {error}")
    return rows


def _copies(clean: Samples, count: int, held_out: bool, rng: Generator) -> Iterator[Excerpt]:
    kinds = list(damage.DAMAGE if held_out else damage.TRAINED_DAMAGE)
    for kind in rng.choice(kinds, count, replace=False):
        strength = round(rng.random(), 2)
        fields = {"flaw": str(kind), "strength": strength, "teach": bool(rng.random() < _TAUGHT_SHARE_OF_COPIES)}
        yield Excerpt(damage.damaged(clean, kind, strength, rng), fields)
    if rng.random() < 0.1:
        yield Excerpt(damage.through_mp3(clean, int(rng.choice([64_000, 80_000]))), {"twin": True, "teach": False})


def stated_tempo(prompt: str) -> float | None:
    stated = re.search(r"(\d{2,3})(?:\.\d+)?\s*(?:bpm|beats per minute)", prompt, re.IGNORECASE)
    return float(stated[1]) if stated else None


def recording_families(
    clip: Clip,
    backings: list[Clip],
    work: Work,
    rng: Generator,
    tempo: float | None = None,
    instruments: list[str] | None = None,
) -> Iterator[Family]:
    """The first few excerpts are the recording as it is. More come at other speeds and in other rooms."""
    whole = load_mono(clip, FrontEnd(max_seconds=300))
    seconds = len(whole) / RATE
    if seconds < 3:
        return
    plain = 1 if seconds < 15 else 2 if seconds < 45 else 4
    varied = int(rng.random() < 0.4) if seconds < 15 else 1 if seconds < 45 else 3
    for index in range(plain + varied):
        semitones = 0.0 if index < plain else rng.choice([-3, -2, -1, 1, 2, 3]) + rng.normal(0, 0.1)
        length = int(WINDOW * 2 ** (semitones / 12)) + 1
        start = int(max(0, len(whole) - length) * ((index + rng.random()) / plain if index < plain else rng.random()))
        clean = damage.transposed(whole[start : start + length], semitones)[:WINDOW]
        if rms(clean) < 1e-3:
            continue
        if index >= plain:
            clean = room(rng, rng.choice([0, 0, 0.25]))(clean)
        fields: dict[str, Any] = {"teach": True}
        if instruments:
            fields["instruments"] = instruments
        if tempo:
            fields["tempo"] = round(tempo * 2 ** (semitones / 12), 1)
        if work.fields.get("lyrics") and (seconds < 45 or 20 < start / RATE < seconds - 25):  # songs open without voice
            fields["voice"] = True
        yield [Excerpt(clean, fields), *_copies(clean, 2, is_held_out(work.group), rng)]
        if fields.get("voice") and is_unaccompanied(clean):
            yield from (voice_family(clean, backings, rng) for _ in range(2))


def voice_family(voice: Samples, backings: list[Clip], rng: Generator) -> Family:
    """A lone voice, then that voice as separators recover it from a mix."""
    voice = room(rng, rng.choice([0, 0.15, 0.35]))(damage.transposed(voice, rng.uniform(-2, 2))[:WINDOW])
    backing = load_mono(backings[rng.integers(len(backings))], FrontEnd(max_seconds=30))[-WINDOW:]
    known = {"voice": True, "prompt": "", "lyrics": ""}
    family = [Excerpt(voice, {**known, "teach": bool(rng.random() < 0.6)})]
    for strength in np.round(rng.random(3), 2):
        recovered = at_level(damage.separated(voice, strength, rng, backing), rms(voice))
        fields = {"flaw": "separated", "strength": float(strength), "teach": bool(rng.random() < 0.5)}
        family.append(Excerpt(recovered, {**known, **fields}))
    return family


def speech_families(clips: list[Clip], backings: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    speech = np.concatenate([load_mono(clip, FrontEnd(max_seconds=10)) for clip in clips])
    if len(speech) > 4 * RATE:
        yield voice_family(speech[: 2 * WINDOW], backings, rng)


def passages(piece: scores.Score, most: int, seconds: float, rng: Generator) -> Iterator[scores.Score]:
    for _ in range(min(most, 1 + int(piece.notes["start"].max() / 10))):
        played = scores.arranged(piece, rng)
        if len(played.notes):
            beat = 60 / played.beats_per_minute
            start = rng.uniform(0, max(0, played.notes["start"].max() - 10)) // beat * beat
            if scores.excerpt(played, start).pitched.sum() >= 15:
                yield scores.excerpt(played, start, seconds)


def studio(sound_fonts: list[Path], rng: Generator) -> Callable[[scores.Score], Samples]:
    player, in_room = scores.player(sound_fonts[rng.integers(len(sound_fonts))]), room(rng, rng.uniform(0, 0.6))
    return lambda score: at_level(in_room(player.render(score)), _USUAL_LEVEL)


def score_families(read: Reader, sound_fonts: list[Path], work: Work, rng: Generator) -> Iterator[Family]:
    flaws = scores.TRAINED_FLAWS | (scores.UNSEEN_FLAWS if is_held_out(work.group) else {})
    for clean in passages(read(rng), 9, scores.SECONDS, rng):
        render = studio(sound_fonts, rng)
        known = {"tempo": round(clean.beats_per_minute, 1), "instruments": clean.instruments, "voice": False}
        versions = [(clean, {**known, "teach": bool(rng.random() < 0.35)})]
        for kind in rng.choice(list(flaws), 3, replace=False):
            strength = round(rng.random(), 2)
            fields = {"flaw": str(kind), "strength": strength, "teach": bool(rng.random() < 0.04)}
            versions.append((flaws[kind](clean, strength, rng), fields))
        yield [Excerpt(render(score), fields) for score, fields in versions]


def improvised_families(read: Reader, sound_fonts: list[Path], work: Work, rng: Generator) -> Iterator[Family]:
    """A composer's passage against weak composers' attempts at it, all by one player."""
    for index, passage in enumerate(passages(read(rng), 7, 3 * scores.SECONDS, rng)):
        render, perform, clean = studio(sound_fonts, rng), improvise.performer(rng), scores.excerpt(passage, 0)
        known = {"instruments": clean.instruments, "voice": False, "teach": index == 0}
        family = [Excerpt(render(perform(clean)), known)]
        for kind in rng.choice(list(improvise.COMPOSERS), 2, replace=False):
            attempt = improvise.COMPOSERS[kind](passage, strength := round(rng.random(), 2), rng)
            family.append(Excerpt(render(perform(attempt)), {"flaw": str(kind), "strength": strength, "teach": False}))
        yield family


def continued_families(
    read: Reader, sound_fonts: list[Path], network: Callable[[], composer.Composer], work: Work, rng: Generator
) -> Iterator[Family]:
    """A composer's passage against the neural composer's continuation of it."""
    for passage in passages(read(rng), 10, 2 * scores.SECONDS, rng):
        render, perform, clean = studio(sound_fonts, rng), improvise.performer(rng), scores.excerpt(passage, 0)
        attempt = network().continued(passage, strength := round(rng.random(), 2), rng)
        known = {"instruments": clean.instruments, "voice": False, "teach": bool(rng.random() < 0.08)}
        flawed = {"flaw": composer.FLAW, "strength": strength, "teach": False}
        yield [Excerpt(render(perform(clean)), known), Excerpt(render(perform(attempt)), flawed)]


def sample_families(clips: list[Clip], work: Work, rng: Generator) -> Iterator[Family]:
    """Generators are asked for loops and sound effects too. A long sample is looped; short ones are scattered."""
    samples = [load_mono(clip, FrontEnd(max_seconds=10)) for clip in clips]
    scene = np.zeros(WINDOW, np.float32)
    if len(longest := max(samples, key=len)) > 1.5 * RATE:
        scene += np.resize(longest, WINDOW)
    for _ in range(rng.choice([0, 0, 4]) if scene.any() else rng.integers(6, 30)):
        start = rng.integers(WINDOW)
        sample = samples[rng.integers(len(samples))][: WINDOW - start]
        scene[start : start + len(sample)] += sample * rng.uniform(0.3, 1)
    yield [Excerpt(room(rng, rng.choice([0, 0.3]))(scene), {"teach": True})]


def non_music_families(work: Work, rng: Generator) -> Iterator[Family]:
    """What a policy that games its reward might settle on: noise, tones, clicks, a constant, near silence."""
    times = np.arange(WINDOW) / RATE
    phase = times * 2 ** rng.uniform(5.5, 12.5) % 1
    hiss = at_level(damage.coloured_noise(WINDOW, rng.uniform(-0.3, 1.2), rng), 1)
    centre = 2 ** rng.uniform(7, 13)
    sounds = [
        hiss,
        damage.filtered(hiss, lambda hertz: np.exp(-np.abs(np.log2((hertz + 1) / centre)) * 6)),
        np.sin(2 * np.pi * phase),
        sum(np.sin(2 * np.pi * times * centre / 8 * ratio) / ratio for ratio in rng.choice(11, 3, replace=False) + 1),
        signal.chirp(times, 2 ** rng.uniform(5, 13), times[-1], centre, "logarithmic"),
        1.0 * (rng.random(WINDOW) < 2 ** rng.uniform(-15, -9)) + (times == 0),
        np.ones(WINDOW),
        hiss * ((times < 0.05) | (times > 9.95)),
    ]
    for sound in sounds:
        samples = at_level(np.asarray(sound) + hiss * rng.choice([0, 0, 1e-3, 1e-2]), _USUAL_LEVEL)
        yield [Excerpt(samples, {"voice": False, "teach": bool(rng.random() < 0.2)})]
