"""`tiny-eval rank`: its options, and which of them go together."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from tiny_eval.cli import options
from tiny_eval.errors import TinyEvalError
from tiny_eval.model.manifest import DEFAULT_MODEL


def rank(
    places: Annotated[
        list[str] | None, Argument(metavar="INPUT...", help="As for `score`. --from-scores needs none.")
    ] = None,
    prompt: options.Prompt = None,
    lyrics: options.Lyrics = None,
    ref_audio: options.RefAudio = None,
    sample_seconds: options.SampleSeconds = None,
    top_k: Annotated[int | None, Option(min=1, metavar="K", help="Keep the best K of each group.")] = None,
    top_percent: Annotated[float | None, Option(metavar="P", help="Keep the best P% of each group.")] = None,
    min_score: Annotated[float | None, Option(metavar="X", help="Keep only scores of X or more.")] = None,
    group_by: Annotated[
        str | None, Option(metavar="FIELD", help="Rank within each prompt, folder, heard_genre or value of a column.")
    ] = None,
    sort_by: Annotated[
        Literal["score", "musicality", "alignment"], Option(case_sensitive=False, help="What decides the order.")
    ] = "score",
    copy_to: Annotated[Path | None, Option(metavar="DIR", help="Copy the kept clips and their metadata here.")] = None,
    from_scores: Annotated[
        str | None, Option(metavar="FILE", help="Select among the rows that `score` wrote, and decode nothing.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page to listen to.")] = None,
    column: options.Columns = None,
    keep_columns: options.KeepColumns = "",
    root: options.Root = None,
    resume: options.Resume = False,
    output: options.OutputFile = None,
    format: options.RankFormat = None,
    model: options.Model = DEFAULT_MODEL,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Rank clips, best first, and keep the best of them."""
    if from_scores:
        scoring: dict[str, object] = {"--prompt": prompt, "--lyrics": lyrics, "--ref-audio": ref_audio}
        scoring |= {"--sample-seconds": sample_seconds, "--report": report}
        if name := next((name for name, value in scoring.items() if value is not None), "--resume" * resume):
            raise TinyEvalError(f"{name} needs the audio to be scored, and --from-scores scores nothing; drop one")
    elif not places:
        raise TinyEvalError("name what to rank, or a result file with --from-scores")
    if report and resume:
        raise TinyEvalError("--report needs every take to be decoded, and --resume passes over some; drop one")

    options.single_threaded_blas()
    from tiny_eval.cli.job import named_files, open_inputs
    from tiny_eval.cli.rank_audio import rank_audio
    from tiny_eval.cli.rank_scores import rank_scores
    from tiny_eval.io.curation.copying import check_folder
    from tiny_eval.io.curation.selection import Criteria
    from tiny_eval.io.output import Output, check_report
    from tiny_eval.model.bundle import Bundle

    criteria = Criteria(top_k, top_percent, min_score, group_by, sort_by)
    inputs = open_inputs(places or [], root, column, prompt, lyrics, ref_audio, sample_seconds)
    read = named_files(inputs, lyrics, from_scores)
    if report:
        check_report(report, output, read)
    if copy_to:
        check_folder(copy_to, inputs.places)
    out, keep = Output(output, format, read, resume), options.comma_list(keep_columns)
    with out.locked():
        if from_scores:
            raise Exit(rank_scores(from_scores, inputs, criteria, keep, out, copy_to))
        raise Exit(rank_audio(Bundle.load(model, device), inputs, criteria, keep, out, copy_to, report, jobs))
