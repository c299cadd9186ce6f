"""Gather whole tracks and rendered clips, with what is known of each, for `tiny-eval export --heads`."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from tiny_eval.errors import needs_extra
from tiny_eval.export.corpus.captions import MusicCaps, read_captions
from tiny_eval.io.atomic import write_text
from tiny_eval.io.cache import cache_folder
from tiny_eval.io.program import run_program
from tiny_eval.io.terminal import say

app = Typer(add_completion=False, pretty_exceptions_enable=False)

# Whole tracks by people. Many are techno, ambient or game loops, which are meant to repeat.
TRACK_PACKAGES = (
    *("a7xpg-data", "drascula-music", "extremetuxracer-data", "freedroidrpg-data", "gunroar-data", "hedgewars-data"),
    *("hyperrogue-music", "marsshooter-data", "mu-cade-data", "neverball-common", "nexuiz-music"),
    *("planetblupi-music-ogg", "singularity-music", "starfighter-data", "supertux-data", "titanion-data"),
    *("torus-trooper-data", "warzone2100-music", "wesnoth-1.16-music", "xmoto-data"),
)
HELD_OUT_SOUND_FONT = "timgm6mb-soundfont"
_SOLO_SOUND_FONT = "csound-soundfont"  # solos gain most from another maker's sounds
_KNOWN_FIELDS = ("source", "licence", "genre", "feel", "instruments", "bpm")
_METRONOMES, _DRUM_MACHINES = 150, 300
_TRACKS_PER_PACKAGE = 30


def _works(cache: Path, validation: bool) -> Iterator[Any]:
    from tiny_eval.export.corpus import beats, debian, renders, sources
    from tiny_eval.export.corpus.recipe import Work
    from tiny_eval.export.data.splits import is_held_out

    packages = (HELD_OUT_SOUND_FONT,) if validation else debian.SOUND_FONT_PACKAGES
    fonts = [path for _, path in debian.files(packages, (".sf2", ".sf3"), cache)]
    more_fonts = [path for _, path in debian.files((_SOLO_SOUND_FONT,), (".sf2",), cache)]
    made: list[tuple[str, str, str, Any]] = []  # group, kind, package, what makes the clips
    for package, path in debian.files(debian.MIDI_PACKAGES, (".mid",), cache):
        group, read = path.relative_to(cache).as_posix(), partial(sources.read_midi, path)
        ensembles = partial(renders.ensemble_families, read, fonts, 1 if validation else 4)
        # Few pieces are held out, so each is played several times.
        made += [(group, "solos" + "+" * take, package, ensembles) for take in range(4 if validation else 1)]
        if not validation:
            solos = partial(renders.ensemble_families, read, [*fonts, *more_fonts], 1)
            made += [(group, f"more solos {take}", package, solos) for take in range(2)]
            made.append((group, "on a synthesiser", package, partial(renders.synthesised_families, read)))
            made.append((group, "arranged", package, partial(renders.arrangement_families, read, fonts)))
    mma = debian.unpacked("mma", cache)
    for style in renders.accompaniment_styles(mma):
        group = style.relative_to(cache).as_posix()
        made.append((group, "grooves", "mma", partial(renders.accompaniment_families, mma, style, fonts)))
    for group, kind, package, families in made:
        if is_held_out(group) == validation:
            yield Work(f"{group}/{kind}", group, sources.debian_fields(package, "rendered"), families)
    fields = {"source": "synthesised metronomes", "licence": "this project's", "origin": "non_music"}
    for name in (f"metronome/{index}" for index in range(0 if validation else _METRONOMES)):
        yield Work(name, name, fields, beats.metronome_families)
    fields = fields | {"source": "synthesised drum machines"}
    for name in (f"drum machine/{index}" for index in range(0 if validation else _DRUM_MACHINES)):
        yield Work(name, name, fields, beats.drum_machine_families)


def _tracks(cache: Path, validation: bool) -> Iterator[dict[str, Any]]:
    from tiny_eval.export.corpus import debian, sources
    from tiny_eval.export.data.splits import is_held_out

    for package in TRACK_PACKAGES:
        paths = [
            p for _, p in debian.files((package,), (".ogg", ".opus"), cache) if p.stat().st_size > sources.MUSIC_BYTES
        ]
        for path in paths[:: 1 + len(paths) // (_TRACKS_PER_PACKAGE + 1)] if not validation else paths:
            if is_held_out(group := path.relative_to(cache).as_posix()) == validation:
                yield {"audio": str(path), "group": group, **sources.debian_fields(package, "recorded")}


def _given(paths: list[Path]) -> Iterator[dict[str, Any]]:
    from tiny_eval.export.data.dataset import read_training_data

    for recording in (recording for path in paths for recording in read_training_data(path, None).recordings):
        known = {name: value for name, value in recording.fields.items() if name in _KNOWN_FIELDS}
        texts = {"prompt": recording.prompt, "lyrics": recording.lyrics}
        origin = "recorded" if recording.fields.get("system") == "real" else "generated"
        yield {"audio": os.path.abspath(recording.clip.name), **texts, **known, "origin": origin}


@app.command()
def build(
    out: Annotated[Path, Argument(help="The folder to fill.")],
    clips: Annotated[list[Path] | None, Option(exists=True, help="Rows of your own; repeatable.")] = None,
    musiccaps: MusicCaps = None,
    validation: Annotated[bool, Option("--validation", help="The held-out pieces, on another sound font.")] = False,
) -> None:
    """Write OUT/annotated.jsonl and its audio."""
    captions = read_captions(musiccaps) if musiccaps else None
    with needs_extra("corpus"):
        from tiny_eval.export.corpus import recipe

        rows = [*_given(clips or []), *_tracks(cache_folder() / "debian", validation)]
        rows += recipe.write_all(list(_works(cache_folder() / "debian", validation)), out)
    write_text(out / "annotated.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    if captions:
        write_text(out / "captions.txt", captions)
    say(f"Wrote {len(rows):,} rows to {out / 'annotated.jsonl'}.")


if __name__ == "__main__":
    run_program(app)
