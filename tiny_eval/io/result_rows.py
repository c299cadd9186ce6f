"""The fields of a result row. docs/cli.md lists them."""

from dataclasses import asdict

from tiny_eval.batch.request import Failure, Outcome, Request, Scored
from tiny_eval.io.writers import OutputRow
from tiny_eval.model.bundle import Bundle
from tiny_eval.results import Description, Flaw, Score

_DECIMALS = 6
_SCORE_FIELDS = ("score", "musicality", "alignment", "warnings", "seconds")
_SIDES = ("", "_a", "_b")
_NUMBERS = ("score", "musicality", "alignment", "seconds", "lyrics_match", "heard_seconds")
NUMBER_COLUMNS = frozenset(
    {"preference_score", "sample_seconds", *(name + side for name in _NUMBERS for side in _SIDES)}
)

# In both lists, fields that later releases added come last, so that a program may go on counting columns.
DESCRIPTION_COLUMNS = [
    *("sample_id", "audio", "caption", "genre", "instruments", "mood", "voice", "tempo", "bpm", "labels", "warnings"),
    *("model", "error", "prompt_parts", "input_digest"),
]
SAMPLING_COLUMNS = ["heard_seconds", "sample_seconds"]  # only with --sample-seconds


def score_columns(singles: bool, pairs: bool, lyrics_match: bool, digest: bool, sampled: bool = False) -> list[str]:
    fields = [*_SCORE_FIELDS, *["lyrics_match"] * lyrics_match]
    single = ["audio", *fields]
    pair = ["preferred_candidate", "preference_score", *(f"{name}_{side}" for name in fields for side in "ab")]
    added = [*["heard_genre", "flaws"] * singles, *["flaws_a", "flaws_b"] * pairs]
    if sampled:
        added += [*["heard_seconds"] * singles, *["heard_seconds_a", "heard_seconds_b"] * pairs, "sample_seconds"]
    return ["sample_id", *single * singles, *pair * pairs, "model", *["input_digest"] * digest, "error", *added]


SCORE_COLUMNS = score_columns(singles=True, pairs=True, lyrics_match=True, digest=True, sampled=True)


def flaw_fields(flaw: Flaw) -> OutputRow:
    start, end, charge = float(flaw.start_time), float(flaw.end_time), float(flaw.charge)
    return {"kind": flaw.kind, "start_time": round(start, 1), "end_time": round(end, 1), "charge": round(charge, 3)}


def _score_fields(score: Score, suffix: str = "") -> OutputRow:
    values = {name: getattr(score, name) for name in (*_SCORE_FIELDS, "lyrics_match")}
    return {
        name + suffix: list(value) if name == "warnings" else round(value, _DECIMALS)
        for name, value in values.items()
        if value is not None
    }


def _sampling_fields(scored: Scored) -> OutputRow:
    if not (asked := scored.request.clips[0].sample_seconds):
        return {}
    sides = zip(_SIDES[1:] if len(scored.encodings) == 2 else _SIDES[:1], scored.encodings, strict=True)
    heard = {f"heard_seconds{side}": round(encoding.heard_seconds, _DECIMALS) for side, encoding in sides}
    return heard | {"sample_seconds": asked}


def score_row(bundle: Bundle, outcome: Outcome) -> OutputRow:
    if isinstance(outcome, Failure):
        return {"sample_id": outcome.sample_id, "error": outcome.error}
    flaws = [list(map(flaw_fields, score.flaws)) for score in outcome.scores]
    if len(outcome.scores) == 1:
        fields = {"audio": outcome.request.audio, **_score_fields(outcome.scores[0])}
        added = {"heard_genre": outcome.scores[0].heard_genre, "flaws": flaws[0]}
    else:
        pair = bundle.compare(*outcome.scores)
        fields = {"preferred_candidate": pair.preferred_candidate, "preference_score": pair.preference_score}
        fields |= _score_fields(pair.a, "_a") | _score_fields(pair.b, "_b")
        added = {"flaws_a": flaws[0], "flaws_b": flaws[1]}
    added |= _sampling_fields(outcome)
    digest = {"input_digest": outcome.request.digest} if outcome.request.digest else {}
    return {"sample_id": outcome.request.sample_id, **fields, "model": bundle.manifest.label, **digest, **added}


def has_lost_its_prompt(request: Request) -> bool:
    """Whether it is a result row, given as input, that was scored against something which it does not hold."""
    row = request.fields
    is_result = all(name in row for name in ("sample_id", "model", *_SCORE_FIELDS))
    is_bare = not (request.prompt or request.lyrics or request.reference)
    return is_result and is_bare and row["alignment"] not in (0, "0", "0.0")


def default_prediction(failure: Failure) -> OutputRow:
    """For a pair that could not be scored: the side that could be read wins, else A."""
    probability = 1.0 if failure.readable == (True, False) else 0.0 if failure.readable == (False, True) else 0.5
    return {"preferred_candidate": "A" if probability >= 0.5 else "B", "preference_score": probability}


def description_row(bundle: Bundle, scored: Scored, description: Description) -> OutputRow:
    request = scored.request
    fields = {"sample_id": request.sample_id, "audio": request.audio, **asdict(description)}
    return fields | {"model": bundle.manifest.label, "input_digest": request.digest} | _sampling_fields(scored)
