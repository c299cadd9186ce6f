"""Score on a Ray cluster: `python ray_score.py INPUT... OUT_DIR`. docs/ray.md is its manual.

Every node needs tiny-eval installed, and must find the inputs and their audio at the same paths.
"""

import json
import os
import re
import site
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pyarrow
import typer
from pyarrow import fs, parquet

from tiny_eval.batch.pipeline import score_requests
from tiny_eval.batch.request import Failure, Request
from tiny_eval.cli import options
from tiny_eval.cli.job import open_inputs
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.inputs import Inputs
from tiny_eval.io.program import run_program
from tiny_eval.io.result_rows import NUMBER_COLUMNS, SCORE_COLUMNS, score_row
from tiny_eval.io.stamp import stamped
from tiny_eval.io.terminal import say
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.manifest import DEFAULT_MODEL, Manifest, find_bundle

ROWS_PER_BLOCK = 256
TASKS_AHEAD_PER_CORE = 2
# A result file is named for the run's settings, its input, its block, the state of their files, and its failures.
RESULT_NAME = re.compile(r"(?P<key>(?P<settings>\w{12})-(?P<input>\w{12})-\d+-\w{12})-(?P<failed>\d+)failed\.\w+")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


class Work(NamedTuple):
    """One task: a whole shard, which the worker reads, or a block of rows."""

    key: str
    input: str | None  # None where the run has only one
    rows: Inputs | list[Request | Failure]
    first_row: int = 1


def digest(*values: object) -> str:
    return blake2b(ascii(values).encode(), digest_size=6).hexdigest()


def column_type(name: str) -> pyarrow.DataType:
    if name.startswith("warnings"):
        return pyarrow.list_(pyarrow.string())
    if name.startswith("flaws"):
        numbers = [(field, pyarrow.float64()) for field in ("start_time", "end_time", "charge")]
        return pyarrow.list_(pyarrow.struct([("kind", pyarrow.string()), *numbers]))
    return pyarrow.float64() if name in NUMBER_COLUMNS else pyarrow.int64() if name == "row" else pyarrow.string()


def storable(value: Any) -> Any:
    """Arrow's text is UTF-8, which a file's name may not be."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def score(work: Work, model: str, folder: str, format: str) -> tuple[bytes, int]:
    """On a worker: the contents of the result file, and how many of its rows failed."""
    with suppress(OSError):  # a node that lacks the driver's folder can still follow absolute paths
        os.chdir(folder)
    bundle = Bundle.load(model)
    requests = (stamped(row, "") if isinstance(row, Request) else row for row in work.rows)
    with closing(score_requests(bundle, requests, jobs=1)) as outcomes:
        found = [score_row(bundle, outcome) for outcome in outcomes]
    # Every file has every column, so that singles, pairs and failed rows can share one data set.
    columns = ["row", "input", *SCORE_COLUMNS]
    placed = (
        row | {"row": number, "input": work.input, "sample_id": str(row["sample_id"])}
        for number, row in enumerate(found, work.first_row)
    )
    rows = [{name: storable(row.get(name)) for name in columns} for row in placed]
    failed = sum("error" in row for row in found)
    if format == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows).encode(), failed
    table = pyarrow.Table.from_pylist(rows, pyarrow.schema((name, column_type(name)) for name in columns))
    parquet.write_table(table, sink := pyarrow.BufferOutputStream())
    return sink.getvalue().to_pybytes(), failed


def is_shard(part: Inputs) -> bool:
    """Parquet that only names its audio is a row file, and is cut into blocks like one."""
    form = part.parts[0][1]
    if form != "parquet":
        return form == "tar"
    first = next((row for row in islice(part.listing(), ROWS_PER_BLOCK) if isinstance(row, Request)), None)
    return first is not None and first.files[0].member is not None


def input_key(part: Inputs) -> str:
    place, form = part.parts[0]
    return digest("the named audio files" if form == "audio" else os.path.abspath(place))


def plan(parts: list[Inputs], settings: str) -> Iterator[Work]:
    """A key changes with whatever would change the task's rows."""
    for part in parts:
        place, prefix = part.places[0], f"{settings}-{input_key(part)}"
        name = place if len(parts) > 1 and part.parts[0][1] != "audio" else None
        if is_shard(part):
            yield Work(f"{prefix}-{0:06}-{digest(name, place, Clip(place).version())}", name, part)
            continue
        rows = part.requests(part.records(say), say)
        for block in count():
            if not (some := list(islice(rows, ROWS_PER_BLOCK))):
                break
            state = [(r.sample_id, stamped(r, "").digest if isinstance(r, Request) else r.error) for r in some]
            yield Work(f"{prefix}-{block:06}-{digest(name, state)}", name, some, block * ROWS_PER_BLOCK + 1)


class Results:
    """The output folder. A file appears whole or not at all, so one that is there is finished."""

    def __init__(self, out: str, settings: str, format: str) -> None:
        try:
            self._fs, self._folder = fs.FileSystem.from_uri(out if "://" in out else os.path.abspath(out))
        except pyarrow.ArrowException as error:
            raise TinyEvalError(f"{Clip(out).name}: cannot be opened ({type(error).__name__})") from None
        self._format = format
        self.files: list[re.Match[str]] = []
        for info in self._fs.get_file_info(fs.FileSelector(self._folder, allow_not_found=True)):
            if (name := RESULT_NAME.fullmatch(info.base_name)) and name["settings"] == settings:
                self.files.append(name)
            elif not info.base_name.startswith((".", "_")):
                raise TinyEvalError(
                    f"{Clip(out).name}: holds {info.base_name}, which is not a result of this model and these options; "
                    "name a new folder"
                )
        self._fs.create_dir(self._folder)

    def write(self, key: str, content: bytes, failed: int) -> str:
        name = f"{key}-{failed}failed.{self._format}"
        with self._fs.open_output_stream(hidden := f"{self._folder}/.{name}") as file:  # readers pass over a dot
            file.write(content)
        self._fs.move(hidden, f"{self._folder}/{name}")
        return name

    def remove_outdated(self, inputs: Iterable[str], current: Iterable[str]) -> None:
        """Earlier results of these inputs, now that all which replace them are written."""
        inputs, current = set(inputs), set(current)
        for name in self.files:
            if name["input"] in inputs and name[0] not in current:
                self._fs.delete_file(f"{self._folder}/{name[0]}")


@contextmanager
def starting_privately(home: str) -> Iterator[None]:
    """The environment for `ray.init`, in which an instance that it starts sends nothing, unless the user asked.

    Even with its statistics off, Ray asks the clouds' metadata servers where it is running, unless a file in the home
    folder tells it. So its processes get an empty folder, `home`, with that file.
    """
    before = dict(os.environ)
    if os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0") == "0":
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
        if (token := Path.home() / ".ray" / "auth_token").exists():  # needed to join a cluster
            os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token))
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home, USERPROFILE=home)
    try:
        yield
    finally:
        for name in ("HOME", "USERPROFILE"):  # the driver finds its credentials for S3 there
            os.environ.pop(name, None)
            os.environ.update({name: before[name]} if name in before else {})


def run(works: Iterable[Work], address: str | None, *arguments: str) -> Generator[tuple[str, bytes, int], None, None]:
    """Each task's key and result as it ends. Ray is started only if there is work, and gets a few tasks at a time."""
    import ray

    task, running = ray.remote(num_cpus=1)(score), dict[Any, str]()

    def finished() -> tuple[str, bytes, int]:
        (done,), _ = ray.wait(list(running))
        try:
            content, failed = ray.get(done)
        except ray.exceptions.RayError as error:
            raise TinyEvalError(f"a task failed: {getattr(error, 'cause', error)}; run again to go on") from None
        return running.pop(done), content, failed

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        try:
            for work in works:
                if not ray.is_initialized():
                    with starting_privately(home):
                        ray.init(address, include_dashboard=False)
                running[task.remote(work, *arguments)] = work.key
                while len(running) > TASKS_AHEAD_PER_CORE * max(1, ray.cluster_resources().get("CPU", 1)):
                    yield finished()
            while running:
                yield finished()
        finally:
            ray.shutdown()


@app.command()
def main(
    places: options.Inputs,
    out: Annotated[str, typer.Argument(help="A folder for the results, or a URI such as s3://bucket/scores.")],
    format: Literal["parquet", "jsonl"] = "parquet",
    prompt: options.Prompt = None,
    lyrics: options.Lyrics = None,
    ref_audio: options.RefAudio = None,
    column: options.Columns = None,
    root: options.Root = None,
    sample_seconds: options.SampleSeconds = None,
    model: options.Model = DEFAULT_MODEL,
    address: Annotated[str | None, typer.Option(help="The cluster; by default RAY_ADDRESS, else this machine.")] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Redo tasks in which a row failed.")] = False,
) -> None:
    inputs = open_inputs(places, root, column, prompt, lyrics, ref_audio, sample_seconds)
    if inputs.rereadable:
        next(inputs.listing())  # what is wrong with the call is said before a cluster starts
    parts, label = inputs.split(), Manifest.load(find_bundle(model)).label
    settings = digest(label, format, inputs.options._replace(root=None))
    results = Results(out, settings, format)
    done = {name["key"]: name[0] for name in results.files if not (retry_failed and int(name["failed"]))}
    current: list[str] = []

    def unfinished() -> Iterator[Work]:
        for work in plan(parts, settings):
            if work.key in done:
                current.append(done[work.key])
            else:
                yield work

    ran = 0
    with closing(run(unfinished(), address, model, os.getcwd(), format)) as outcomes:
        for outcome in outcomes:
            current.append(results.write(*outcome))
            ran += 1
    results.remove_outdated(map(input_key, parts), current)
    failed = sum(int(found["failed"]) for name in current if (found := RESULT_NAME.fullmatch(name)))
    say(f"{ran} tasks ran, and {len(current) - ran} were finished already. {failed} rows failed.")


if __name__ == "__main__":
    run_program(app)
