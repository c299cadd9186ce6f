"""`tiny-eval bench`. This is also where the benchmark is handed its PyTorch peers, which it does not import itself."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from tiny_eval.cli.options import Columns, Device, Jobs, Model, Root
from tiny_eval.errors import needs_extra
from tiny_eval.io.columns import parse_columns
from tiny_eval.model.manifest import DEFAULT_MODEL

app = Typer(no_args_is_help=True, help="Measure accuracy, cost and robustness. Needs the `bench` extra.")

Data = Annotated[
    Path, Argument(exists=True, metavar="DATA", help="A row file, a folder, a shard, or a data set as downloaded.")
]
Out = Annotated[Path, Option(file_okay=False, metavar="DIR", help="Where the results are written.")]
_OUT = Path("bench-results")


@app.command()
def accuracy(
    data: Data,
    root: Root = None,
    column: Columns = None,
    split: Annotated[str | None, Option(help="Only rows of this split, such as test.")] = None,
    model: Model = DEFAULT_MODEL,
    jobs: Jobs = None,
    device: Device = "cpu",
    out: Out = _OUT,
) -> None:
    """Agreement with people's votes or ratings, with intervals, breakdowns and trivial baselines."""
    with needs_extra("bench"):
        from tiny_eval.bench.metrics.accuracy import run
        from tiny_eval.model.bundle import Bundle

        raise Exit(run(data, root, split, Bundle.load(model, device), jobs, out, parse_columns(column)))


@app.command()
def metrics(
    results: Annotated[Path, Argument(exists=True, dir_okay=False, metavar="RESULTS.jsonl")],
    column: Columns = None,
    out: Out = _OUT,
) -> None:
    """CMI-RewardBench's official summary, for any system's predictions."""
    with needs_extra("bench"):
        from tiny_eval.bench.metrics.official import run

        raise Exit(run(results, out, parse_columns(column)))


@app.command()
def agreement(
    data: Data,
    against: Annotated[
        list[str] | None, Option(metavar="audiobox|NAME|DIR", help="Also compare musicality with this.")
    ] = None,
    root: Root = None,
    column: Columns = None,
    model: Model = DEFAULT_MODEL,
    jobs: Jobs = None,
    out: Out = _OUT,
) -> None:
    """Without labels: do scores follow the prompts, lyrics and references, and a teacher or another bundle?"""
    with needs_extra("bench"):
        from tiny_eval.bench.metrics.agreement import bundle_musicality, run
        from tiny_eval.model.bundle import Bundle

    others = {name: bundle_musicality(Bundle.load(name)) for name in against or () if name != "audiobox"}
    if "audiobox" in (against or ()):
        with needs_extra("export"):
            from tiny_eval.export.teachers.peers import audiobox_musicality

            others["audiobox"] = audiobox_musicality()
    raise Exit(run(data, root, Bundle.load(model), others, jobs, out, parse_columns(column)))


@app.command()
def describe(
    data: Data,
    root: Root = None,
    column: Columns = None,
    model: Model = DEFAULT_MODEL,
    jobs: Jobs = None,
    out: Out = _OUT,
) -> None:
    """How true descriptions are, on rows that state their `bpm`, `genre` or `instruments`."""
    with needs_extra("bench"):
        from tiny_eval.bench.metrics.descriptions import run
        from tiny_eval.model.bundle import Bundle

        raise Exit(run(data, root, Bundle.load(model), jobs, out, parse_columns(column)))


@app.command()
def tradeoff(
    model: Annotated[list[str] | None, Option(metavar="DIR", help="Also measure this bundle; may be repeated.")] = None,
    data: Annotated[Path | None, Option(exists=True, help="Labelled rows, for accuracy.")] = None,
    audio: Annotated[Path | None, Option(exists=True, help="Time these files instead of synthesised MP3s.")] = None,
    cmi_rm: Annotated[
        Path | None, Option(exists=True, metavar="DIR", help="Time this CMI-RM checkpoint in PyTorch.")
    ] = None,
    peers: Annotated[bool, Option(help="Time Audiobox too, if the `export` extra is installed.")] = True,
    pairs: Annotated[int, Option(min=1, help="Pairs to time; slow systems stop sooner.")] = 40,
    root: Root = None,
    column: Columns = None,
    out: Out = _OUT,
) -> None:
    """Parameters, bytes, latency, memory and accuracy of every model, side by side."""
    with needs_extra("bench"):
        from tiny_eval.bench.speed.tradeoff import run

    chosen = []
    if cmi_rm or (peers and find_spec("torch") and find_spec("transformers")):
        with needs_extra("export"):
            from tiny_eval.export.teachers.peers import torch_peers

            chosen = torch_peers(audiobox=peers, cmi_rm=cmi_rm)
    raise Exit(run(model or [], chosen, data, root, audio, pairs, out, parse_columns(column)))


@app.command()
def scaling(
    model: Model = DEFAULT_MODEL,
    clips: Annotated[int, Option(min=2, help="Files in the batch that measures throughput.")] = 600,
    minutes: Annotated[float, Option(min=1, help="The length of the longest file.")] = 60,
    rows: Annotated[int, Option(min=100, help="Rows in the run that measures memory.")] = 100_000,
    repeats: Annotated[int, Option(min=1, help="Runs that each median is taken from; quick cases get more.")] = 5,
    out: Out = _OUT,
) -> None:
    """Cost by format, length, command, form of input and core count, each as a ratio."""
    with needs_extra("bench"):
        from tiny_eval.bench.speed.scaling import run

        raise Exit(run(model, clips, minutes, rows, repeats, out))


@app.command()
def probes(
    data: Annotated[
        list[Path] | None, Argument(exists=True, help="Audio, folders or row files; by default, example tunes.")
    ] = None,
    limit: Annotated[int, Option(min=1, help="The most clips to probe, spread evenly.")] = 200,
    root: Root = None,
    column: Columns = None,
    model: Model = DEFAULT_MODEL,
    out: Out = _OUT,
) -> None:
    """Does the score fall under damage, and hold still under changes that should not matter?"""
    with needs_extra("bench"):
        from tiny_eval.bench.metrics.probes import run
        from tiny_eval.model.bundle import Bundle

        raise Exit(run(data or [], root, limit, Bundle.load(model), out, parse_columns(column)))


@app.command()
def muse(
    checkout: Annotated[Path, Argument(exists=True, file_okay=False, help="Of brandoncarone/MUSE_music_benchmark.")],
    stimuli: Annotated[int, Option(min=24, help="Stimuli to synthesise for each task; a quarter are held out.")] = 128,
    model: Model = DEFAULT_MODEL,
    out: Out = _OUT,
) -> None:
    """MUSE's ten perception tasks, answered by probes fitted on synthesised stimuli."""
    with needs_extra("bench"):
        from tiny_eval.bench.muse.suite import run
        from tiny_eval.model.bundle import Bundle

        raise Exit(run(checkout, Bundle.load(model), stimuli, out))


@app.command()
def tinymu(
    gtzan: Annotated[Path | None, Option(exists=True, metavar="DIR", help="Holds a folder for each genre.")] = None,
    medley: Annotated[Path | None, Option(exists=True, metavar="DIR", help="Medley-Solos-DB's audio and CSV.")] = None,
    musiccaps: Annotated[Path | None, Option(exists=True, metavar="DIR", help="MusicCaps' CSV and audio.")] = None,
    muchomusic: Annotated[Path | None, Option(exists=True, metavar="DIR", help="MuChoMusic's CSV and audio.")] = None,
    answers: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Another model's rows: `id`, `answer`.")
    ] = None,
    column: Columns = None,
    encoder: Annotated[str, Option(help="The text encoder that maps answers to labels.")] = "laion/clap-htsat-unfused",
    bertscore_model: Annotated[str, Option(help="The encoder behind BERTScore.")] = "roberta-large",
    model: Model = DEFAULT_MODEL,
    jobs: Jobs = None,
    out: Out = _OUT,
) -> None:
    """TinyMU's suite: genre, instrument, captions and multiple choice. Needs the `tinymu` extra."""
    with needs_extra("tinymu"):
        from tiny_eval.bench.tinymu.suite import run

        folders = {"GTZAN": gtzan, "Medley-Solos-DB": medley, "MusicCaps": musiccaps, "MuChoMusic": muchomusic}
        raise Exit(
            run(
                {name: path for name, path in folders.items() if path},
                answers,
                model,
                encoder,
                bertscore_model,
                jobs,
                out,
                parse_columns(column),
            )
        )
