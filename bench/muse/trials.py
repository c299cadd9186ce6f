"""Read MUSE's trials out of its runner scripts by parsing them. None of its code is run."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tiny_eval.errors import TinyEvalError


@dataclass(frozen=True)
class Trial:
    task: str
    audio: tuple[str, ...]  # relative to the checkout
    answer: str


def _first_of(default: str, **answers: str) -> Callable[[str], str]:
    return lambda name: next(
        (answer for answer, pattern in answers.items() if re.search(pattern, name, re.IGNORECASE)), default
    )


def _same(identity: Callable[[str], object]) -> Callable[[str, str], str]:
    return lambda first, second: "same" if identity(first) == identity(second) else "different"


def _more_syncopated(first: str, second: str) -> str:
    levels = [int(re.sub(r"\D", "", name) or 0) for name in (first, second)]
    return "first" if levels[0] > levels[1] else "second"


def _meter(name: str) -> str:
    """Progressions are named for their tempo, and those in this task are all in three."""
    return name[-1] if re.fullmatch(r"[^-]*_[345]", name) else "3"


# For each task, its runner's name, and the rule by which MUSE takes the answer from the file names.
_TASKS: dict[str, tuple[str, Callable[..., str]]] = {
    "instrumentID": ("instrumentID", _first_of("guitar", piano="piano", bass="bass", drums="beat")),
    "contourID": ("contourID", _first_of("descending", inverted_arch="invarch", arch="arch", ascending="asc")),
    "oddballs": ("oddballs", _same(str)),
    "rhythm_matching": ("rhythm_matching", _same(lambda name: name.split("_")[1])),
    "transposition": ("transposition", _same(lambda name: name.split("_")[0])),
    "chord_quality": ("chord_quality", _first_of("major", minor="minor")),
    "syncopation": ("syncopation", _more_syncopated),
    "key_modulation": ("keymod", _first_of("stays", modulates="_mod_")),
    "chord_progression_matching": ("progression_matching", _same(lambda name: name.split("_")[0])),
    "meter_identification": ("meterID", _meter),
}


def _stimuli(runner: Path) -> Iterator[tuple[str, ...]]:
    """The lists of file names, or of pairs of them, in the functions named `stimuli_...`."""
    functions = (node for node in ast.parse(runner.read_bytes()).body if isinstance(node, ast.FunctionDef))
    for function in (function for function in functions if function.name.startswith("stimuli_")):
        for listing in (node for node in ast.walk(function) if isinstance(node, ast.List)):
            for entry in map(ast.literal_eval, listing.elts):
                yield (entry,) if isinstance(entry, str) else tuple(entry)


def read_trials(checkout: Path) -> list[Trial]:
    trials = []
    for task, (runner_name, rule) in _TASKS.items():
        runner = checkout / "Gemini" / f"{runner_name}_Gemini_runner.py"
        try:
            trials += [Trial(task, files, rule(*(Path(name).stem for name in files))) for files in _stimuli(runner)]
        except (OSError, SyntaxError, ValueError, TypeError, IndexError) as error:
            raise TinyEvalError(
                f"{runner}: holds no MUSE trials ({error}); give a checkout of MUSE_music_benchmark"
            ) from None
    return trials
