"""Rendered 10 s clips whose instruments and tempo are known: solos, small ensembles and accompaniments."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tiny_eval.bench.signals import damage, synth
from tiny_eval.errors import TinyEvalError
from tiny_eval.export.corpus import recipe, scores
from tiny_eval.export.corpus.recipe import Excerpt, Family, Work
from tiny_eval.export.corpus.scores import DRUMS, INSTRUMENTS, Score

# The MIDI pitch around which each instrument usually plays.
_REGISTERS = {"bass": 38, "cello": 52, "violin": 73, "flute": 78, "bells": 80, "marimba": 70, "clarinet": 65}
_USUAL_REGISTER = 62
_ONE_NOTE_AT_A_TIME = {"bass", "violin", "cello", "saxophone", "clarinet", "flute", "sitar"}
_PITCHED = [name for name in INSTRUMENTS if name != "drums"]
# The ranges of a synthesised timbre's spectral slope, attack, decay and vibrato; see `synth.Timbre`.
_TIMBRES = {
    "piano": ((0.9, 2.1), (0.001, 0.005), (0.8, 3), (0, 0)),
    "acoustic guitar": ((0.9, 2.1), (0.001, 0.005), (4, 9), (0, 0)),
    "strings": ((0.9, 1.4), (0.08, 0.25), (0, 0), (0.08, 0.2)),
    "organ": ((1.2, 2), (0.005, 0.02), (0, 0), (0, 0)),
    "flute": ((2.5, 4), (0.03, 0.08), (0, 0), (0.05, 0.2)),
    "synth": ((0.6, 1), (0.001, 0.005), (0, 1.5), (0, 0)),
}
_GROOVES_PER_STYLE = 3
_BARS_PER_GROOVE = 12
_MMA_TEMPO = 120
_PROGRESSIONS = ("C G Am F", "Am F C G", "Dm7 G7 CM7 A7", "C7 F7 C7 G7", "Em Em C D", "C C F G7", "Dm Dm Bb A7")


def _excerpt(score: Score, sound_fonts: list[Path], rng: Generator, **known: object) -> Excerpt:
    """Playing it a little fast or slow moves the instruments' resonances, as another maker's would lie elsewhere."""
    semitones = rng.uniform(-2, 0)
    samples = damage.transposed(recipe.studio(sound_fonts, rng)(score), semitones)[: recipe.WINDOW]
    bpm = round(score.beats_per_minute * 2 ** (semitones / 12), 2)
    return Excerpt(samples, {"instruments": score.instruments, "voice": False, "bpm": bpm} | known)


def _played_by(passage: Score, parts: list[int], name: str, rng: Generator) -> tuple[scores.Notes, int]:
    """The notes of those parts, moved into the instrument's range, and one of its General MIDI programs."""
    notes = passage.notes[np.isin(passage.notes["part"], parts)]
    if name in _ONE_NOTE_AT_A_TIME:  # the top note of each chord
        notes = notes[np.argsort(-notes["pitch"], kind="stable")]
        notes = notes[np.unique(np.round(notes["start"] / 0.05), return_index=True)[1]]
    centre = _REGISTERS.get(name, _USUAL_REGISTER) + rng.uniform(-5, 5)
    notes["pitch"] += 12 * np.round((centre - np.median(notes["pitch"])) / 12)
    return notes, int(rng.choice(INSTRUMENTS[name]))


def _busy_parts(passage: Score) -> NDArray[np.int64]:
    parts, counts = np.unique(passage.notes["part"][passage.pitched], return_counts=True)
    return parts[counts >= min(8, counts.max())]


def _ensemble(passage: Score, players: int, rng: Generator) -> Score:
    """The passage's busiest parts, each on an instrument chosen by lot. A soloist who can play chords takes several."""
    busy = rng.permutation(_busy_parts(passage)).tolist()
    names = rng.choice(_PITCHED, min(players, len(busy)), replace=False).tolist()
    takes_more = len(names) == 1 and names[0] not in _ONE_NOTE_AT_A_TIME
    lines, programs = [], []
    for index, name in enumerate(names):
        notes, program = _played_by(passage, busy[:3] if takes_more else [busy[index]], name, rng)
        notes["part"] = index
        lines.append(notes)
        programs.append(program)
    if players > 1 and rng.random() < 0.4:
        lines.append(drums := passage.notes[~passage.pitched])
        drums["part"] = len(programs)
        programs.append(DRUMS)
    return Score(np.concatenate(lines), tuple(programs), passage.beats_per_minute)


def ensemble_families(
    read: recipe.Reader, sound_fonts: list[Path], most_players: int, work: Work, rng: Generator
) -> Iterator[Family]:
    """A lone part may not show the piece's beat, so these carry no tempo."""
    for passage in recipe.passages(read(rng), 8, scores.SECONDS, rng):
        players = min(most_players, rng.choice([1, 1, 1, 2, 3, 4]))
        yield [_excerpt(_ensemble(passage, players, rng), sound_fonts, rng, bpm=None)]


def _timbre(name: str, rng: Generator) -> synth.Timbre:
    slope, attack, decay, vibrato = (rng.uniform(*bounds) for bounds in _TIMBRES[name])
    return synth.Timbre(slope, attack, decay, rng.choice([0, 2 ** rng.uniform(8, 11)]), vibrato, rng.uniform(0.6, 1))


def synthesised_families(read: recipe.Reader, work: Work, rng: Generator) -> Iterator[Family]:
    """One or two instruments share out a passage's parts, as a plain synthesiser imitates them.

    Only their envelopes and spectra tell them apart, so the tagger cannot go by a maker's samples.
    """
    for passage in recipe.passages(read(rng), 6, scores.SECONDS, rng):
        names = rng.choice(list(_TIMBRES), rng.integers(1, 3), replace=False).tolist()
        parts = rng.permutation(_busy_parts(passage))[: len(names) + rng.integers(3)].tolist()
        names, notes = names[: len(parts)], []
        sounds = [(_timbre(name, rng), rng.uniform(0.25, 1)) for name in names]
        for index, part in enumerate(parts):
            line, _ = _played_by(passage, [part], names[index % len(names)], rng)
            held = rng.choice([0.1, 0.1, 0.6])  # as with a pedal
            notes += [
                synth.Note(start, round(min(length, 3) + held, 1), pitch, *sounds[index % len(names)])
                for start, length, pitch, _, _ in line[line["pitch"] >= 24].tolist()
            ]
        samples = synth.render(notes, scores.SECONDS, damage.RATE, rng, reverb=rng.uniform(0, 0.4))
        yield [Excerpt(samples, {"instruments": names, "voice": False, "origin": "synthesised"})]


def arrangement_families(read: recipe.Reader, sound_fonts: list[Path], work: Work, rng: Generator) -> Iterator[Family]:
    for passage in recipe.passages(read(rng), 2, scores.SECONDS, rng):
        yield [_excerpt(passage, sound_fonts, rng)]


def accompaniment_styles(mma: Path) -> Iterator[Path]:
    """The style files of an unpacked `mma` package that count three or four beats to the bar."""
    for path in sorted((mma / "usr/share/mma/lib").rglob("*.mma")):
        if _beats_per_bar(path) in (3, 4) and _grooves(path):
            yield path


def _beats_per_bar(style: Path) -> int:
    stated = re.search(r"^\s*Time\s+(\d+)", style.read_text(encoding="latin-1"), re.IGNORECASE | re.MULTILINE)
    return int(stated[1]) if stated else 4


def _grooves(style: Path) -> list[str]:
    names = re.findall(r"^\s*DefGroove\s+(\S+)", style.read_text(encoding="latin-1"), re.IGNORECASE | re.MULTILINE)
    return [name for name in names if not re.search("intro|end|fill|none|count", name, re.IGNORECASE)]


def _accompaniment(mma: Path, style: Path, grooves: list[str], chords: list[str]) -> Score:
    bars = "\n".join(np.resize(chords, _BARS_PER_GROOVE))
    text = f"RndSeed 1\nTempo {_MMA_TEMPO}\nInclude {style}\n" + "".join(f"Groove {g}\n{bars}\n" for g in grooves)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "song.mma").write_text(text, encoding="utf-8")
        environment = {**os.environ, "MMA_HOME": str(mma / "usr/share/mma")}
        command = [sys.executable, str(mma / "usr/bin/mma"), "song.mma"]
        if subprocess.run(command, cwd=scratch, env=environment, capture_output=True).returncode:
            raise TinyEvalError(f"{style}: mma cannot play it")
        return scores.read_midi(Path(scratch, "song.mid"))


def accompaniment_families(
    mma: Path, style: Path, sound_fonts: list[Path], work: Work, rng: Generator
) -> Iterator[Family]:
    """Each groove by the whole band, and some by the drums alone."""
    grooves = rng.permutation(_grooves(style))[:_GROOVES_PER_STYLE].tolist()
    song = _accompaniment(mma, style, grooves, rng.choice(_PROGRESSIONS).split())
    seconds = _BARS_PER_GROOVE * _beats_per_bar(style) * 60 / _MMA_TEMPO
    for index, drums_alone in [*((index, False) for index in range(len(grooves))), (0, True), (len(grooves) - 1, True)]:
        groove, bpm = (
            scores.excerpt(song, index * seconds, seconds),
            float(np.exp(rng.uniform(np.log(68), np.log(180)))),
        )
        notes = groove.notes[~groove.pitched] if drums_alone else groove.notes
        if len(notes) < 24:
            continue
        notes["start"] *= _MMA_TEMPO / bpm
        notes["length"] *= _MMA_TEMPO / bpm
        played = replace(groove, notes=notes, beats_per_minute=bpm)
        played.notes["pitch"] += played.pitched * rng.integers(-4, 5)
        yield [_excerpt(scores.excerpt(played, rng.uniform(0, 1)), sound_fonts, rng)]
