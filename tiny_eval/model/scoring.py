"""The scoring rule: from the heads' outputs to a `Score`. docs/scores.md states it."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from tiny_eval.errors import TinyEvalError
from tiny_eval.model.analysis import Analysis
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.song import REPEATING_GENRES, SHORTEST_SONG_SECONDS, find_flaws, may_repeat
from tiny_eval.model.tags import facet, most_specific
from tiny_eval.model.tempo import mismatch
from tiny_eval.model.text_encoder import sung_lines
from tiny_eval.model.wishes import Wishes, read_wishes
from tiny_eval.results import Flaw, Score, ScoreParts, SungLyrics, WindowScore

if TYPE_CHECKING:
    from tiny_eval.model.bundle import Bundle, Context

_FREE_SILENCE_SECONDS = 3.0  # a lead-in and a tail; beyond that, going quiet must cost a generator something
_ABOVE_FLOOR = 0.01  # what the worst sound keeps over silence
# In units of alignment.
_ALL_WISHES_MET = 2.0  # where a prompt says only what to leave out, or only a tempo
_UNWANTED_COST = 5.0
_WRONG_TEMPO_COST = 1.5
_VAGUE_LENGTH = 0.6  # a prompt whose word vectors sum to this length, such as "a nice song", is half a request


def _wish_adjustment(analysis: Analysis, wishes: Wishes, strength: float) -> tuple[float, float]:
    """What exclusions and tempi add to the alignment of the wanted text, and how firm the whole request then is."""
    unwanted = (analysis.presence(part.subject) for part in wishes.parts if not part.wanted and not part.bpm)
    presences = [presence for presence in unwanted if presence is not None]
    tempi = [mismatch(analysis.tempo, part.bpm) for part in wishes.parts if part.bpm and part.wanted]
    if not presences and not tempi:
        return 0.0, strength
    # The root of the summed squares lets each sound that is there count, and a long list of absent ones not.
    cost = _UNWANTED_COST * math.hypot(*presences) + _WRONG_TEMPO_COST * min(tempi, default=0)
    return (1 - strength) * _ALL_WISHES_MET - cost, 1.0


def _request_strength(bundle: "Bundle", prompt: str, context: "Context") -> float:
    """From 0, where nothing readable was asked, to 1."""
    if sung_lines(context.lyrics) or (context.reference and context.reference.frames):
        return 1.0
    total = bundle.text.prompt(prompt)[0].sum(axis=0)
    return 1 - 1 / (1 + (float(total @ total) / _VAGUE_LENGTH**2) ** 2)


def _flaws(bundle: "Bundle", encoding: Encoding, analysis: Analysis, wishes: Wishes) -> tuple[Flaw, ...]:
    is_sampled = encoding.sampled_seconds is not None  # the song head compares each window with its neighbours
    if is_sampled or encoding.weights.sum() < SHORTEST_SONG_SECONDS or not bundle.song_head:
        return ()
    asked = wishes.asks_for_loop or any(tag in REPEATING_GENRES for tag in bundle.tags_named(wishes.wanted_text))
    return find_flaws(bundle.song_head, encoding, may_repeat(analysis.genres), asked)


def _silence_charge(dead_air: float | None, encoding: Encoding, musicality: float) -> float:
    if dead_air is None:
        return 0.0
    heard = float(encoding.weights.sum())
    dead = max(0.0, encoding.seconds - heard - _FREE_SILENCE_SECONDS)
    return dead / (dead + heard) * max(0.0, musicality - dead_air)


def score_encoding(bundle: "Bundle", encoding: Encoding, context: "Context", sung: SungLyrics | None) -> Score:
    rule, taste = bundle.manifest.calibration, bundle.manifest.taste
    floor = -math.inf if rule.floor is None else rule.floor
    readable = bundle.text.prompt(context.prompt)[1]
    wishes = read_wishes(context.prompt) if rule.miss and context.prompt else Wishes((), context.prompt)
    reference_warnings = (f"reference_{name}" for name in context.reference.warnings) if context.reference else ()
    lyrics_match, lines = (sung.match, sung.lines) if sung else (None, ())
    # "Drumless" is no word of the text encoder's, but it is a wish that can be checked.
    readable = readable or any(part.bpm or bundle.tags_named(part.subject) for part in wishes.parts)
    warnings = (*encoding.warnings, *["unreadable_prompt"] * (not readable), *reference_warnings)
    if not encoding.frames:
        parts = ScoreParts(silence=floor)
        silent = Score(floor, floor, floor, encoding.seconds, warnings, (), lyrics_match, lines, (), parts)
        return replace(silent, heard_seconds=encoding.heard_seconds)

    outputs = bundle.run_head(encoding, wishes.wanted_text, context.lyrics, context.reference)
    musicality, alignment = outputs["scores"].tolist()
    if not math.isfinite(musicality + alignment):
        raise TinyEvalError(f"{bundle.folder}: gave a score of {musicality + alignment}; export the bundle again")
    analysis = Analysis(bundle, encoding, outputs) if bundle.manifest.tags else None
    adjustment, miss = bundle.lyrics_checker.alignment_bonus(sung.match) if sung else 0.0, 0.0
    if analysis and rule.miss:
        for_wishes, strength = _wish_adjustment(
            analysis, wishes, _request_strength(bundle, wishes.wanted_text, context)
        )
        adjustment += for_wishes
        miss = strength * rule.miss(alignment + adjustment)
    flaws = _flaws(bundle, encoding, analysis, wishes) if analysis and rule.charges_flaws else ()

    lowest = floor + _ABOVE_FLOOR

    def figures(musicality: float, alignment: float, charge: float) -> tuple[float, float, float]:
        """The score, musicality and alignment, each kept above the floor."""
        score = rule.musicality_weight * musicality + rule.alignment_weight * (alignment + adjustment) - charge
        return max(score, lowest), max(musicality, lowest), max(alignment + adjustment, lowest)

    silence, for_flaws = _silence_charge(rule.dead_air, encoding, musicality), sum(flaw.charge for flaw in flaws)
    score, _, final_alignment = figures(musicality - silence, alignment, miss + for_flaws)
    fit, for_silence = rule.alignment_weight * final_alignment - miss, rule.musicality_weight * silence
    parts = ScoreParts(score - fit + for_flaws + for_silence, fit, 0.0 - for_flaws, 0.0 - for_silence)
    if taste:
        parts = replace(parts, taste=max(taste.correction(encoding.embedding, score, parts), lowest - score))
    liked = parts.taste / rule.musicality_weight  # a taste is part of musicality, which is what benchmarks read
    per_window = zip(
        encoding.spans, outputs["window_scores"].tolist() if "window_scores" in outputs else (), strict=False
    )
    windows = tuple(WindowScore(*span, *figures(sound + liked, fits, miss)) for span, (sound, fits) in per_window)
    genre = next(iter(most_specific(facet(analysis.genres, "genre"))), None) if analysis else None
    overall = score + parts.taste, max(musicality - silence + liked, lowest), final_alignment
    seconds, heard = encoding.seconds, encoding.heard_seconds
    return Score(*overall, seconds, warnings, windows, lyrics_match, lines, flaws, parts, genre, heard)
