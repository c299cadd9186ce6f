"""Predict which of two generated music tracks people prefer, at the speed of decoding them."""

import gc
import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiny_eval.clip import Clip
    from tiny_eval.errors import TinyEvalError
    from tiny_eval.results import Comparison, Description, Flaw, PromptPart, Ranked, Score, ScoreParts, WindowScore
    from tiny_eval.scorer import Scorer

__all__ = [
    "Clip",
    "Comparison",
    "Description",
    "Flaw",
    "PromptPart",
    "Ranked",
    "Score",
    "ScoreParts",
    "Scorer",
    "TinyEvalError",
    "WindowScore",
]
__version__ = "0.1.0"

# Unless this is set before its first import, ONNX Runtime stores a device id and starts an uploader (Privacy.md in its
# wheel). Every module of this package, in every process, is imported after this line.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A wheel holds `export` and `bench` inside this package. A checkout holds them beside it.
if not os.path.isdir(os.path.join(__path__[0], "bench")):
    __path__.append(os.path.dirname(__path__[0]))

_MODULES = {"Clip": "clip", "Scorer": "scorer", "TinyEvalError": "errors"}


def __getattr__(name: str) -> object:
    """Import on first use, so that `import tiny_eval` and `--help` load neither numpy nor ONNX Runtime."""
    if name not in __all__:
        raise AttributeError(f"module 'tiny_eval' has no attribute {name!r}")
    was_collecting = gc.isenabled()
    gc.disable()  # imports make many objects and no garbage; collections among them are a twentieth of a cold start
    try:
        return getattr(import_module(f"tiny_eval.{_MODULES.get(name, 'results')}"), name)
    finally:
        if was_collecting:
            gc.enable()
