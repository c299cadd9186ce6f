"""The files that `bench scaling` works on, and the processes that it times."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

import tiny_eval
from tiny_eval.bench.findings import Finding
from tiny_eval.bench.signals import damage, synth
from tiny_eval.bench.speed.timing import PROMPT
from tiny_eval.bench.stats import Estimate
from tiny_eval.errors import TinyEvalError

RATE = 44_100
_CODECS = {"mp3": "mp3", "m4a": "aac"}


class Timed(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # Windows does not count a child's, so there it is the wall time
    last_line: str


def _children_cpu_seconds() -> float:
    if sys.platform == "win32":
        return time.perf_counter()
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class Workshop:
    folder: Path
    model: str
    repeats: int

    def audio(self, suffix: str, seconds: float) -> str:
        """A 30 s tune, cut or repeated to that length."""
        path = self.folder / f"{seconds:g}.{suffix}"
        if not path.exists():
            tune = synth.song(0, 30, RATE)[:, : int(seconds * RATE)]
            repeats = round(seconds * RATE / tune.shape[1])
            if suffix in _CODECS:
                path.write_bytes(damage.encode(np.tile(tune, repeats), RATE, _CODECS[suffix], 192_000))
            else:
                with soundfile.SoundFile(path, "w", RATE, 2, "PCM_16") as file:
                    for _ in range(repeats):
                        file.write(tune.T)
        return str(path)

    def copies(self, sources: list[str], name: str, count: int) -> list[str]:
        """Hard links in a new folder, which the scorer takes for different files."""
        (self.folder / name).mkdir()
        paths = [self.folder / name / f"{index}{Path(sources[0]).suffix}" for index in range(count)]
        for index, path in enumerate(paths):
            os.link(sources[index % len(sources)], path)
        return list(map(str, paths))

    def rows(self, name: str, rows: Sequence[Mapping[str, object]]) -> str:
        path = self.folder / f"{name}.jsonl"
        path.write_text("".join(json.dumps({"prompt": PROMPT, **row}) + "\n" for row in rows))
        return str(path)

    def python(self, *arguments: str, stdin: str = "") -> Timed:
        search_path = os.pathsep.join([str(Path(tiny_eval.__file__).parent.parent), *sys.path])
        environment = {**os.environ, "PYTHONPATH": search_path}
        wall, cpu = time.perf_counter(), _children_cpu_seconds()
        child = subprocess.run(
            [sys.executable, *arguments], input=stdin, capture_output=True, encoding="utf-8", env=environment
        )
        if child.returncode:
            raise TinyEvalError(f"a timed command failed: {child.stderr.strip()[-300:]}")
        return Timed(
            time.perf_counter() - wall, _children_cpu_seconds() - cpu, child.stdout.strip().rpartition("\n")[2]
        )

    def command(self, *arguments: str) -> list[str]:
        return ["-m", "tiny_eval", *arguments, "--model", self.model]

    def ratios(self, section: str, base: list[str], others: dict[str, list[str]], repeats: int) -> Iterator[Finding]:
        """Of wall time. Commands take turns, so that a change in the machine's speed touches all alike."""
        runs = [[self.python(*command)[:2] for command in (base, *others.values())] for _ in range(repeats)]
        times = np.array(runs)  # [repeats, commands, wall and CPU]
        medians, ratios = np.median(times, axis=0), np.median(times / times[:, :1], axis=0)
        for name, (seconds, _), (wall, cpu) in zip(others, medians[1:], ratios[1:].tolist(), strict=True):
            note = f"{seconds:.2f} s against {medians[0, 0]:.2f} s; {cpu:.2f} in CPU time"
            yield Finding(section, name, Estimate(wall, repeats), note)
