"""One ONNX graph in ONNX Runtime, on the device that was asked for."""

import math
import re
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import redirect_stdout
from functools import cache
from itertools import groupby, repeat
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from tiny_eval.errors import TinyEvalError

Array = NDArray[Any]

_CUDA = "CUDAExecutionProvider"
_CUDA_INSTALL = (
    'run `pip uninstall -y onnxruntime onnxruntime-gpu`, then `pip install "onnxruntime-gpu[cuda,cudnn]"` '
    "(the two packages overwrite each other), or use the cpu device"
)
_CUDA_DRIVER = (
    "From 1.27, onnxruntime-gpu uses CUDA 13, which needs NVIDIA driver 580 or newer (`nvidia-smi` shows yours); "
    'with an older driver, install "onnxruntime-gpu[cuda,cudnn]<1.27"'
)


def providers(device: str) -> list[Any]:
    """For `cpu`, `cuda`, or `cuda:N` where N counts GPUs from 0."""
    if device == "cpu":
        return ["CPUExecutionProvider"]
    if not (gpu := re.fullmatch(r"cuda(?::([0-9]+))?", device)):
        raise TinyEvalError(f"the device is {device!r}; choose cpu or cuda, or one of several GPUs as cuda:0, cuda:1")
    if _CUDA not in onnxruntime.get_available_providers():
        raise TinyEvalError(f"this ONNX Runtime has no CUDA; {_CUDA_INSTALL}")
    _load_cuda_libraries()
    # The exhaustive search runs again for every new shape. TF32 would let a score depend on its batch.
    options = {"device_id": int(gpu[1] or 0), "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0}
    return [(_CUDA, options), "CPUExecutionProvider"]


@cache
def _load_cuda_libraries() -> None:
    with redirect_stdout(sys.stderr):  # it prints its remarks, and standard output carries the result rows
        onnxruntime.preload_dlls()


def _cuda_error(device: str, cause: object) -> TinyEvalError:
    advice = f"{_CUDA_DRIVER}. If a library is missing, {_CUDA_INSTALL}"
    return TinyEvalError(f"CUDA did not start on {device} ({cause}). {advice}")


class Runnable(Protocol):
    """A graph, or the torch module that it is exported from."""

    def run(self, inputs: Mapping[str, Array], outputs: list[str] | None = None) -> dict[str, Array]: ...


class Session:
    """Safe to call from many threads. Each call uses only its own, so an idle graph uses no CPU."""

    def __init__(self, path: Path, device: str = "cpu", *, optimize: bool = True) -> None:
        """A small graph that was simplified at export gains nothing from `optimize`, which makes it slow to load."""
        options = onnxruntime.SessionOptions()
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it saves no time here, and adds 4 MB to the peak
        chosen = providers(device)
        try:
            self._session = onnxruntime.InferenceSession(path, options, chosen, enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            if device != "cpu":
                raise _cuda_error(device, f"{path}: {error}") from None
            raise TinyEvalError(f"{path}: cannot be loaded ({error}); export the bundle again") from None
        if device != "cpu" and _CUDA not in self._session.get_providers():
            raise _cuda_error(device, "there is no such GPU, or a driver or library is missing")
        self.inputs: dict[str, list[int | str]] = {node.name: node.shape for node in self._session.get_inputs()}
        self.outputs: list[str] = [node.name for node in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array], outputs: list[str] | None = None) -> dict[str, Array]:
        """Inputs that this graph has no use for are left out: students and CMI-RM need different ones."""
        names = outputs or self.outputs
        return dict(zip(names, self._session.run(names, {name: inputs[name] for name in self.inputs}), strict=True))


class Embedded(NamedTuple):
    """One window, as the audio graph gives it."""

    frames: Array  # [frames, width]
    summary: Array | None = None  # of a student's steps: each channel's mean, then its deviation. Instruments show here


def embed_together(graph: Runnable, mels: list[Array]) -> list[Embedded]:
    embedded: list[Embedded] = []
    for _, alike in groupby(mels, key=len):
        outputs = graph.run({"mel": np.stack(list(alike))})
        summaries = _summaries(outputs["steps"]) if "steps" in outputs else repeat(None)
        # Without the copy, each would pin a block of ONNX Runtime's arena.
        embedded += map(Embedded, map(np.copy, outputs["frames"]), summaries)
    return embedded


def _summaries(steps: Array) -> Array:
    """[windows, steps, width] -> [windows, 2 * width]."""
    shares = np.full(steps.shape[1], 1 / steps.shape[1], np.float32)
    mean, square = shares @ steps, shares @ np.square(steps)
    return np.concatenate([mean, np.sqrt(np.maximum(square - mean**2, 0))], axis=1)


class WindowBatcher:
    """Lets many decoding threads share a GPU: whoever finds it free runs all the windows that are waiting."""

    # A graph's memory grows with the log-mel values in its batch. This is 50 windows of a student, and 8 of a `full`
    # bundle, whose first convolution makes 197 MB of each.
    _MAX_VALUES = 3_200_000

    def __init__(self, graph: Runnable) -> None:
        self._graph = graph
        self._busy = threading.Lock()
        self._waiting: list[tuple[Array, Future[Embedded]]] = []

    def __call__(self, mels: list[Array]) -> list[Embedded]:
        jobs: list[tuple[Array, Future[Embedded]]] = [(mel, Future()) for mel in mels]
        self._waiting.extend(jobs)
        with self._busy:
            taken = self._waiting[:]
            del self._waiting[: len(taken)]
            for shape in {mel.shape for mel, _ in taken}:
                alike = [job for job in taken if job[0].shape == shape]
                size = max(1, self._MAX_VALUES // math.prod(shape))
                for first in range(0, len(alike), size):
                    self._run(alike[first : first + size])
        return [future.result() for _, future in jobs]

    def _run(self, jobs: list[tuple[Array, Future[Embedded]]]) -> None:
        try:
            frames = embed_together(self._graph, [mel for mel, _ in jobs])
        except Exception as error:  # other threads are waiting on these futures
            for _, future in jobs:
                future.set_exception(TinyEvalError(f"the audio graph failed: {error}"))
        else:
            for (_, future), result in zip(jobs, frames, strict=True):
                future.set_result(result)
