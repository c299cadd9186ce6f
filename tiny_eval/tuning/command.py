"""From files of votes to a tuned bundle, and what is said about it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tiny_eval.bench.datasets.examples import labelled_examples
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.staging import staging_folder
from tiny_eval.io.terminal import say
from tiny_eval.io.writers import printable
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.card import Step, with_step, write_card
from tiny_eval.model.fingerprint import digest, seal
from tiny_eval.model.manifest import shipped_models
from tiny_eval.tuning.destination import COMMAND, check_destination, copy_parts
from tiny_eval.tuning.fit import Accuracy, Fit, fit_taste
from tiny_eval.tuning.judgements import Judgements

_ERRORS_SHOWN = 10
_TEACHER = f"its owner's votes and ratings, through `{COMMAND}`"


def tune_bundle(
    bundle: Bundle, votes: Sequence[Path], out: Path, root: Path | None, columns: Mapping[str, str], jobs: int | None
) -> int:
    """The exit status."""
    check_destination(out, bundle.folder)
    judgements, base = Judgements(), bundle.manifest
    for path in {path.resolve(): path for path in votes}.values():
        judgements.add(labelled_examples(path, root, columns=columns))
    with staging_folder(out) as folder:
        copy_parts(bundle.folder, folder)  # first, so that a folder which cannot be written costs no scoring
        clips, pairs = judgements.score(bundle, jobs)
        _report_unused(judgements)
        fit = fit_taste(clips, pairs, base.calibration, base.taste) if (pairs.outcome != 0.5).any() else None
        findings = _findings(judgements, len(set(clips.files.tolist())), fit, base.label)
        step = Step(
            command=" ".join([COMMAND, *(path.resolve().name for path in votes)]),
            revisions={base.name: base.fingerprint},
            corpus_digest=digest(clips.embeddings, pairs.first, pairs.second, pairs.outcome),
            sources=[(*names, rows) for names, rows in sorted(judgements.sources.items())],
            findings=findings,
        )
        manifest = replace(base, name=out.resolve().name)
        if fit and fit.taste:
            teachers = list(dict.fromkeys([*base.teachers, _TEACHER]))
            manifest = replace(manifest, taste=fit.taste, calibration=fit.calibration, teachers=teachers)
        write_card(folder, seal(folder, with_step(manifest, step, bundle.folder)))
        check_destination(out, bundle.folder)  # something may have been saved there during a long run
    usage = f"--model ./{out}, since {out} alone is the shipped model" if str(out) in shipped_models() else "--model"
    lines = map(printable, [*findings, f"Wrote {out}. Use it with {usage}."])
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())  # UTF-8, as every command's output is
    return 1 if judgements.errors else 0


def _report_unused(judgements: Judgements) -> None:
    notes = [f"Left out {_counted(rows, 'row')}: {reason}." for reason, rows in judgements.left_out.items()]
    errors = list(dict.fromkeys(judgements.errors))[:_ERRORS_SHOWN]
    if not judgements.sources:
        raise TinyEvalError(f"no vote or rating can be used. {' '.join([*notes, *errors[:1]])}")
    if errors:
        notes += [*errors, f"Left out {_counted(len(judgements.errors), 'row')} that could not be scored."]
    for note in notes:
        say(note)


def _findings(judgements: Judgements, files: int, fit: Fit | None, base: str) -> list[str]:
    given = [
        _counted(count, noun) for count, noun in ((judgements.votes, "vote"), (judgements.ratings, "rating")) if count
    ]
    lines = [f"Read {' and '.join(given)} on {_counted(files, 'file')}."]
    if fit is None:
        return [*lines, f"No gain: no clip is preferred to another, so this bundle scores as {base} does."]
    lines.append(
        f"Accuracy on {_counted(fit.decided, 'pair')}, held out by {fit.held_out_by}: "
        f"{_with_interval(fit.before)} before, {_with_interval(fit.after)} after."
    )
    if fit.taste is None:
        return [*lines, f"No gain beyond chance, so this bundle scores as {base} does. More votes may show one."]
    if fit.after.value <= fit.before.value:
        lines.append(f"The votes agree on these takes, but say nothing yet about another {fit.held_out_by}.")
    return [*lines, f"This bundle adds the taste to {base}, and its probability is fitted again."]


def _with_interval(accuracy: Accuracy) -> str:
    return f"{accuracy.value:.2f} (95% interval {accuracy.low:.2f} to {accuracy.high:.2f})"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
