"""`tiny-eval export --heads`: fit the words, the tags, the tempo head, the song-level head and the scoring rule."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from tiny_eval.errors import TinyEvalError
from tiny_eval.export.data.dataset import Recording, TrainingData
from tiny_eval.export.heads import rule
from tiny_eval.export.heads.dataset import SONG_SECONDS, Track, TrackEncoder
from tiny_eval.export.heads.song import train_song_head
from tiny_eval.export.heads.tag_labels import TagLabeller, tag_words
from tiny_eval.export.heads.tags import train_tags
from tiny_eval.export.heads.tempo import stated_bpm, train_tempo_head
from tiny_eval.export.heads.words import HeldOut, can_learn_words, learn_words
from tiny_eval.export.onnx.graphs import export_graph
from tiny_eval.export.onnx.package import synthetic_clips, write_graphs
from tiny_eval.export.onnx.quantize import compact, simplify
from tiny_eval.export.parts import Parts
from tiny_eval.export.student.model import Student
from tiny_eval.export.training.calibration import measured_scale
from tiny_eval.model import tempo
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.model.card import markdown_text
from tiny_eval.model.manifest import Manifest, MissCharge
from tiny_eval.model.song import SHORTEST_SONG_SECONDS
from tiny_eval.model.text_encoder import load_tokenizer

_FEWEST_SONGS = 4


def _write(module: nn.Module, examples: Mapping[str, Tensor], output: str, path: Path) -> int:
    """Returns its number of parameters."""
    export_graph(module.eval(), examples, [output], 1, path)
    simplify(path, path)
    compact(path, path, int8=False)
    return sum(parameter.numel() for parameter in module.parameters())


def _unseen_recordings(data: TrainingData, card: str) -> list[Recording]:
    """The prompted ones from sources that have no row in the tables of the student's card."""
    prompted = [recording for recording in data.recordings if recording.prompt]
    unseen = [r for r in prompted if f"| {markdown_text(str(r.fields.get('source')))} |" not in card]
    prompts = defaultdict(set)
    for recording in unseen:
        prompts[recording.fields.get("source")].add(recording.prompt)
    if all(len(different) < 2 for different in prompts.values()):
        raise TinyEvalError("--heads needs rows with different prompts from a `source` that the student never met")
    return unseen


def _check(tracks: list[Track]) -> None:
    if (songs := sum(bool(item.versions) for item in tracks)) < _FEWEST_SONGS:
        raise TinyEvalError(f"--data has {songs} songs of {SONG_SECONDS} s or more; --heads needs {_FEWEST_SONGS}")


def _replace_words(folder: Path, student: Student, tracks: list[Track], captions: list[str], seed: int) -> HeldOut:
    held_out = learn_words(student, tracks, captions, seed)
    student.round_to_master_precision()
    student.save(folder)
    parts = Parts(student.audio, student.text, student.head, student.tokenizer, Manifest.load(folder))
    write_graphs(parts, folder, True, [], synthetic_clips(16, 6, 100))
    return held_out


def fit_heads(folder: Path, data: TrainingData, card: str, seed: int) -> list[str]:
    """Add the heads to the student in `folder`, and return sentences for its card, which so far is `card`."""
    student = Student.load(folder)
    keeps_words = not can_learn_words(student, data)
    never_met = {id(recording) for recording in _unseen_recordings(data, card)} if keeps_words else set()
    tracks = TrackEncoder(Bundle.load(folder), data.recordings, seed).tracks()
    _check(tracks)
    held_out = None if keeps_words else _replace_words(folder, student, tracks, data.captions, seed)
    bundle, tokenizer = Bundle.load(folder), load_tokenizer(folder / "tokenizer.json")
    manifest, labeller = bundle.manifest, TagLabeller(tokenizer)
    songs = [item for item in tracks if item.encoding.weights.sum() >= SHORTEST_SONG_SECONDS]
    example = next(item.encoding for item in songs if item.versions)
    examples = {name: torch.tensor(values) for name, values in example.head_inputs().items()}
    examples |= {"may_repeat": torch.zeros(1), "candidates": torch.zeros(tempo.CANDIDATES, tempo.FEATURES)}

    tags = train_tags(bundle, labeller, tracks, held_out.tags if held_out else {}, seed)
    added = _write(tags.tagger, examples, "tags", folder / "tags.onnx")
    words: dict[str, list[str]] = {}
    for word, tag in tag_words(tokenizer).items():
        words.setdefault(tag, []).append(word)
    joined = {tag: ",".join(named) for tag, named in words.items()}
    manifest = replace(manifest, tagger_tags=tags.tagger_tags, tag_calibration=tags.calibration, tag_words=joined)
    if tempo_head := train_tempo_head(tracks, manifest.front_end.frame_rate, seed):
        added += _write(tempo_head, examples, "logits", folder / "tempo.onnx")

    bundle = replace(bundle, manifest=manifest)
    added += _write(train_song_head(songs, seed), examples, "flaws", folder / "song.onnx")

    def with_charge(miss: MissCharge | None) -> Bundle:
        calibration = replace(manifest.calibration, miss=miss, charges_flaws=True)
        return replace(bundle, manifest=replace(manifest, calibration=calibration))

    generated = [item for item in tracks if item.recording.fields.get("origin") == "generated"] or tracks
    unseen = held_out.tracks if held_out else [item for item in tracks if id(item.recording) in never_met]
    uncharged = with_charge(MissCharge(0, 0))
    miss = rule.fit_miss_charge(held_out.bundle(uncharged) if held_out else uncharged, unseen, generated, seed)
    if miss is None:
        raise TinyEvalError("--heads could not decode the prompted rows from the sources that the student never met")
    final = with_charge(miss)
    scores = [final.score_encoding(item.encoding, Context(item.recording.prompt)) for item in generated]
    calibration = measured_scale(final.manifest.calibration, scores, [item.recording for item in generated])
    earlier = manifest.provenance.get("head_parameters", 0)  # of the heads that these replace
    provenance = manifest.provenance | {"head_parameters": added}
    replace(
        manifest, calibration=calibration, parameters=manifest.parameters - earlier + added, provenance=provenance
    ).save(folder)
    dropped = [name.partition("/")[2] for name in labeller.names if name not in tags.calibration]
    return [
        f"The audio encoder was left as it was. On its embeddings of {len(tracks):,} clips, "
        + "the text encoder, the genre and mood tags, " * (not keeps_words)
        + "the tagger, "
        "the tempo head and the song-level head were trained, and the tags calibrated.",
        f"{sum(bool(stated_bpm(item)) for item in tracks):,} clips stated a tempo, and "
        f"{sum(bool(item.versions) for item in songs):,} songs were spoiled in each of four ways.",
        f"The charge for a miss was fitted on {len(unseen):,} clips, with a text encoder that never met them.",
        f"Tags that are never named, since they were not heard reliably: {', '.join(dropped) or 'none'}.",
    ]
