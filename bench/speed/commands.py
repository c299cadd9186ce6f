"""Every command and every form of INPUT, as whole processes, over the bare decoding of their clips."""

import csv
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow
import pyarrow.parquet

from tiny_eval.bench.findings import Finding
from tiny_eval.bench.speed.timing import PROMPT, bare_decode, cpu_milliseconds
from tiny_eval.bench.speed.workshop import Workshop
from tiny_eval.bench.stats import Estimate


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    """The folder's URL on this machine."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _forms(paths: list[Path], url: str) -> dict[str, list[str]]:
    """The same clips in each form other than JSONL, as the arguments that name them."""
    stem = str(paths[0].parent)
    with open(f"{stem}.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["audio"], *([path] for path in paths)])
    with tarfile.open(f"{stem}.tar", "w", dereference=True) as plain:
        for path in paths:
            plain.add(path, path.name)
    with tarfile.open(f"{stem}.tar.gz", "w:gz", dereference=True, compresslevel=1) as compressed:
        for path in paths:
            compressed.add(path, path.name)
    audio = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio}), f"{stem}.parquet", use_dictionary=False)
    return {
        "CSV": [f"{stem}.csv"],
        "standard input": ["-"],
        "audio files": list(map(str, paths)),
        "URLs": [f"{url}/{path.name}" for path in paths],
        "a folder": [stem],
        "tar": [f"{stem}.tar"],
        "tar.gz": [f"{stem}.tar.gz"],
        "Parquet": [f"{stem}.parquet"],
    }


def _commands(shop: Workshop, paths: list[Path], rows: str) -> dict[str, list[str]]:
    """Those that decode nothing come after `score`, whose rows they read."""
    stem = str(paths[0].parent)
    pairs = enumerate(zip(paths[::2], paths[1::2], strict=True))
    votes = [{"audio_a": str(a), "audio_b": str(b), "preference": "AB"[n % 3 == 2]} for n, (a, b) in pairs]
    vote_file, results = shop.rows(f"{paths[0].parent.name}-votes", votes), f"{stem}-scores.jsonl"
    return {
        "score": ["score", rows, "-o", results],
        "score, pairs": ["score", vote_file],
        "describe": ["describe", rows],
        "rank": ["rank", rows],
        "rank --copy-to": ["rank", rows, "--top-percent", "50", "--copy-to", f"{stem}-best"],
        "rank --report": ["rank", rows, "--report", f"{stem}-rank.html"],
        "compare": ["compare", rows, "--by", "system"],
        "compare --report": ["compare", rows, "--by", "system", "--report", f"{stem}-compare.html"],
        "tune": ["tune", vote_file, "--out", f"{stem}-tuned"],
        "score --resume, finished": ["score", rows, "--resume", "-o", results],
        "rank --from-scores": ["rank", "--from-scores", results],
    }


def commands_and_forms(shop: Workshop, mp3s: list[str], pairs: int) -> Iterator[Finding]:
    count, name = 2 * pairs, f"pairs-{pairs}"
    paths = list(map(Path, shop.copies(mp3s, name, count)))
    takes = [{"audio": str(p), "system": "ab"[n % 2], "prompt": f"{PROMPT} {n // 2}"} for n, p in enumerate(paths)]
    rows = shop.rows(name, takes)
    with _served(paths[0].parent) as url:
        forms = _forms(paths, url).items()
        runs = _commands(shop, paths, rows) | {
            f"score, {f}": ["score", *given, "--prompt", PROMPT] for f, given in forms
        }
        for measure, arguments in runs.items():
            stdin = Path(rows).read_text() if "-" in arguments else ""
            seconds = shop.python(*shop.command(*arguments, "--jobs", "1"), stdin=stdin).cpu_seconds
            decoding = pairs * cpu_milliseconds(lambda: list(map(bare_decode, mp3s)), shop.repeats) / 1000
            section = f"A process and {count} MP3s: CPU time over that of their bare decoding"
            yield Finding(section, measure, Estimate(seconds / decoding, 1), f"{seconds:.2f} s")
