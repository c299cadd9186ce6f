"""Put what is heard in a clip into words. docs/descriptions.md says what each field means."""

import math
from collections.abc import Mapping, Sequence

from tiny_eval.errors import TinyEvalError
from tiny_eval.model.analysis import Analysis
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.tags import CONFIDENT, facet, most_specific
from tiny_eval.model.wishes import read_wishes
from tiny_eval.results import Description, PromptPart

_SHOWN_PER_FACET = 3  # or more, if more are confident
_WORTH_SHOWING = 0.1
_CAPTION_INSTRUMENTS = (0.6, 0.75, 0.75, 0.75)  # a caption states them as fact, so it asks this much of each in turn
_CAPTION_SEX = 0.7
_LABEL_SHARPNESS = 2.0  # logits for each unit of alignment
_VOICES = {"instrumental": "voice/absent", "female vocals": "voice/female", "male vocals": "voice/male"}


def check_labels(bundle: Bundle, labels: Sequence[str]) -> None:
    if not bundle.manifest.tags:
        raise TinyEvalError(f"{bundle.folder}: gives scores but no tags; describe with a student, such as `small`")
    for label in labels:
        if not len(bundle.text.prompt(label)[0]):
            raise TinyEvalError(f"the model cannot read the label {label!r}; use common words for it")


def _best_first(confidences: Mapping[str, float]) -> dict[str, float]:
    return {name: round(value, 3) for name, value in sorted(confidences.items(), key=lambda item: -item[1])}


def _shown(likely: Mapping[str, float], name: str) -> dict[str, float]:
    ranked = enumerate(most_specific(facet(likely, name)).items())
    return {tag: round(value, 3) for place, (tag, value) in ranked if place < _SHOWN_PER_FACET or value >= CONFIDENT}


def _caption(
    analysis: Analysis, genres: dict[str, float], instruments: dict[str, float], moods: dict[str, float]
) -> str:
    """It names only what is likelier there than not."""
    mood, genre = ([name for name, value in shown.items() if value >= CONFIDENT][:1] for shown in (moods, genres))
    asked = zip(instruments.items(), _CAPTION_INSTRUMENTS, strict=False)
    played = [name for (name, value), least in asked if value >= least]
    if sung := analysis.tags["voice/present"] >= CONFIDENT:
        sexes = (name for name in ("female vocals", "male vocals") if analysis.tags[_VOICES[name]] >= _CAPTION_SEX)
        played.append(next(sexes, "vocals"))
    opening = " ".join([*mood, *genre, "song" if sung else "instrumental"])
    listing = " with " + " and ".join(filter(None, [", ".join(played[:-1]), played[-1]])) if played else ""
    paces = [pace for pace, value in analysis.tempo.paces.items() if value >= CONFIDENT] if analysis.tempo else []
    pace = f", at a {paces[0]} tempo" if paces else ""
    return f"{'An' if opening[0] in 'aeiou' or opening.startswith('r&b') else 'A'} {opening}{listing}{pace}."


def describe(bundle: Bundle, encoding: Encoding, labels: Sequence[str] = (), prompt: str = "") -> Description:
    check_labels(bundle, labels)
    bundle.text.prompt(prompt)  # refuses one that is past the limit
    wishes = read_wishes(prompt).parts if prompt else ()
    if not encoding.frames:
        parts = tuple(PromptPart(wish.text, "unsure") for wish in wishes)
        return Description("Silence.", {}, {}, {}, {}, {}, None, {}, encoding.warnings, parts)
    analysis = Analysis(bundle, encoding, bundle.run_head(encoding))
    likely = {tag: value for tag, value in analysis.tags.items() if value >= _WORTH_SHOWING}
    genres, instruments, moods = (_shown(likely, name) for name in ("genre", "instrument", "mood"))
    odds = {label: math.exp(_LABEL_SHARPNESS * (analysis.alignment(label) or 0.0)) for label in labels}
    total = sum(odds.values())
    return Description(
        _caption(analysis, genres, instruments, moods),
        genres,
        instruments,
        moods,
        _best_first({name: analysis.tags[tag] for name, tag in _VOICES.items()}),
        _best_first(analysis.tempo.paces) if analysis.tempo else {},
        round(analysis.tempo.bpm) if analysis.tempo else None,
        _best_first({label: value / total for label, value in odds.items()}),
        encoding.warnings,
        tuple(PromptPart(wish.text, analysis.verdict(wish)) for wish in wishes),
    )
