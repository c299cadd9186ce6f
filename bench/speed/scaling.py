"""How cost grows with format, length, row count and cores, through each interface, as ratios in one run."""

import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import soundfile

from tiny_eval.batch.pool import usable_cores
from tiny_eval.bench import findings
from tiny_eval.bench.findings import Finding
from tiny_eval.bench.speed.commands import commands_and_forms
from tiny_eval.bench.speed.timing import PROMPT, bare_decode, cpu_milliseconds
from tiny_eval.bench.speed.tradeoff import hardware, write_mp3s
from tiny_eval.bench.speed.workshop import RATE, Workshop
from tiny_eval.bench.stats import Estimate
from tiny_eval.clip import Clip
from tiny_eval.io.terminal import say
from tiny_eval.scorer import Scorer

_COMPRESSED = ("mp3", "m4a", "flac")
_PEAK = (
    "import sys; from tiny_eval.cli import app; from tiny_eval.bench.speed.timing import peak_megabytes; "
    "app(standalone_mode=False); print(peak_megabytes())"
)


def _ratio(section: str, name: str, work: Callable[[], object], base: Callable[[], object], repeats: int) -> Finding:
    """Of CPU time. The two take turns, after a call that loads whatever `work` needs."""
    if repeats > 1:
        work()
    times = [(cpu_milliseconds(work, 1), cpu_milliseconds(base, 1)) for _ in range(repeats)]
    estimate = Estimate(statistics.median(ours / theirs for ours, theirs in times), repeats)
    return Finding(section, name, estimate, f"{statistics.median(ours for ours, _ in times):.1f} ms")


def _source(shop: Workshop, suffix: str, seconds: float) -> tuple[Clip, str]:
    """A clip, and the file to decode beside it."""
    path = shop.audio("wav" if suffix == "array" else suffix, seconds)
    return Clip(soundfile.read(path, dtype="float32")[0], RATE) if suffix == "array" else Clip(path), path


def _formats(shop: Workshop, scorer: Scorer, longest: float) -> Iterator[Finding]:
    section = "Python API: CPU time over that of bare PyAV decoding"
    for seconds in (5, 30, longest):
        repeats = 3 * shop.repeats if seconds <= 30 else min(2, shop.repeats)
        for suffix in (*_COMPRESSED, "wav", "array"):
            clip, path = _source(shop, suffix, seconds)
            ours, bare = partial(scorer.score, clip, PROMPT), partial(bare_decode, path)
            yield _ratio(section, f"{suffix}, {seconds:g} s", ours, bare, repeats)


def _describing(shop: Workshop, scorer: Scorer) -> Iterator[Finding]:
    for seconds in (5, 10, 30) if scorer.manifest.tags else ():
        for suffix in ("mp3", "wav", "array"):
            clip, _ = _source(shop, suffix, seconds)
            describe, score = partial(scorer.describe, clip), partial(scorer.score, clip, PROMPT)
            yield _ratio("`describe` over `score`", f"{suffix}, {seconds} s", describe, score, 5 * shop.repeats)


def _sampling(shop: Workshop, scorer: Scorer, longest: float) -> Iterator[Finding]:
    section = "With sample_seconds=40, over decoding the whole file"
    for seconds in sorted({min(180, longest), longest}):
        for suffix in _COMPRESSED:
            path = shop.audio(suffix, seconds)
            ours, bare = partial(scorer.score, path, PROMPT, sample_seconds=40), partial(bare_decode, path)
            yield _ratio(section, f"{suffix}, {seconds:g} s", ours, bare, min(3, shop.repeats))


def _spans(shop: Workshop, scorer: Scorer, longest: float) -> Iterator[Finding]:
    def score(path: str, *starts: float) -> None:
        os.utime(path)  # which makes it a new file, so that no earlier span has found the way
        scorer.score_many([Clip(path, None, start, start + 30) for start in starts], PROMPT)

    repeats, paths = min(2, shop.repeats), {suffix: shop.audio(suffix, longest) for suffix in (*_COMPRESSED, "wav")}
    for suffix, path in paths.items():
        last, first = partial(score, path, longest - 30), partial(score, path, 0)
        yield _ratio("The last 30 s of a file, over its first", suffix, last, first, repeats)
    for suffix in _COMPRESSED:
        every, bare = partial(score, paths[suffix], *range(0, int(longest), 30)), partial(bare_decode, paths[suffix])
        yield _ratio("Every 30 s span of a file, over decoding it once", suffix, every, bare, repeats)


def _cold_start(shop: Workshop, mp3s: list[str]) -> Iterator[Finding]:
    pair = shop.rows("pair", [{"audio_a": mp3s[0], "audio_b": mp3s[1]}])
    commands = {
        "tiny-eval score": shop.command("score", pair),
        "main.py": [
            "-c",
            "from tiny_eval.cli.score import mirex_app; "
            "from tiny_eval.io.program import run_program; run_program(mirex_app)",
            "--path",
            pair,
            "--model",
            shop.model,
        ],
        "Python API": [
            "-c",
            "import sys, tiny_eval; tiny_eval.Scorer(sys.argv[1]).compare(*sys.argv[2:])",
            shop.model,
            *mp3s[:2],
            PROMPT,
        ],
    }
    yield from shop.ratios(
        "A cold process and one pair, over importing numpy and onnxruntime",
        ["-c", "import numpy, onnxruntime"],
        commands,
        2 * shop.repeats - 1,
    )


def _cores(shop: Workshop, mp3s: list[str], clips: int) -> Iterator[Finding]:
    batch = shop.rows("batch", [{"audio": path} for path in shop.copies(mp3s, "batch", clips)])
    cores = min(2, usable_cores())
    times = [
        [shop.python(*shop.command("score", batch, "--jobs", str(jobs))).wall_seconds for jobs in (1, cores)]
        for _ in range(shop.repeats)
    ]
    estimate = Estimate(statistics.median(one / two for one, two in times), shop.repeats)
    note = f"{clips / statistics.median(two for _, two in times):.0f} clips/s"
    yield Finding(f"{clips} MP3s", f"throughput on {cores} cores over one", estimate, note)


def _memory(shop: Workshop, minutes: float, rows: int) -> Iterator[Finding]:
    cases = {f"a {length:g}-minute FLAC": [shop.audio("flac", length * 60)] for length in (min(6, minutes), minutes)}
    cases |= {f"{count:,} rows": [shop.audio("mp3", 30)] * count for count in (rows // 100, rows)}
    for name, paths in cases.items():
        manifest = shop.rows("memory", [{"audio": path} for path in paths])
        seconds, _, peak = shop.python(
            "-c", _PEAK, *shop.command("score", manifest, "--jobs", "1", "-o", os.devnull)[2:]
        )
        yield Finding(
            "Peak memory of a process that does everything, MB", name, Estimate(float(peak), 1), f"{seconds:.1f} s"
        )


def run(model: str, clips: int, minutes: float, rows: int, repeats: int, out: Path) -> int:
    findings.check_targets(out, ["scaling.json"], [])
    found: list[Finding] = []
    with tempfile.TemporaryDirectory() as scratch:
        shop, mp3s = Workshop(Path(scratch), model, repeats), write_mp3s(Path(scratch), 2)
        scorer, longest = Scorer(model, jobs=1), min(600, minutes * 60 // 30 * 30)
        for part in (
            _formats(shop, scorer, longest),
            _describing(shop, scorer),
            _sampling(shop, scorer, longest),
            _spans(shop, scorer, longest),
            _cold_start(shop, mp3s),
            *(commands_and_forms(shop, mp3s, pairs) for pairs in sorted({2, max(2, min(40, clips // 4))})),
            _cores(shop, mp3s, clips),
            _memory(shop, minutes, rows),
        ):
            findings.show(measured := list(part))
            found += measured
    findings.save_json(out / "scaling.json", found, model=model, hardware=hardware())
    say(f"{hardware()}\nWrote {out / 'scaling.json'}.")
    return 0
