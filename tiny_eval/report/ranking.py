"""The page of `rank --report`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiny_eval.batch.request import Failure, Scored
from tiny_eval.model.bundle import Bundle
from tiny_eval.report.page import Page, failure_data
from tiny_eval.report.takes import TakeData, short_names
from tiny_eval.report.verdict import counted, verdict

MAX_TAKES = 2000
_DIMENSIONS = 16  # of the embeddings, by which the page chooses the pairs to vote on


def write_ranking(
    page: Page,
    bundle: Bundle,
    groups: Mapping[str, Sequence[Scored]],
    failures: Sequence[Failure],
    *,
    total: int,
    sorted_by: str = "score",
) -> None:
    """`groups` holds the takes that were kept, best first, out of the `total` that were scored."""
    shown = _within_limit(groups)
    takes = [take for group in shown.values() for take in group]
    names, points, take_data = iter(short_names(takes)), iter(_points(takes)), TakeData(page, bundle)
    sections: list[dict[str, Any]] = []
    for title, group in shown.items():
        group_names = [next(names) for _ in group]
        sections.append(
            {
                "title": title,
                "takes": [{**data, "point": next(points)} for data in take_data.group(group_names, group)],
                **verdict(bundle, group_names, [take.scores[0] for take in group], sorted_by),
            }
        )
    grouped = len(sections) > 1 or any(shown)
    scope = counted(total, "take") if len(takes) == total else f"The best {len(takes):,} of {counted(total, 'take')}"
    if grouped:
        scope += f" in {counted(len(groups), 'group')}"
    if sum(map(len, groups.values())) > len(takes):
        scope += f" (a page holds {MAX_TAKES:,})"
    if len(sections) == 1:
        headline, reason = sections[0]["headline"], sections[0]["reason"]
    elif sections:
        headline, reason = f"The best takes of {counted(len(sections), 'group')}", "Each group has its verdict below."
    elif total:
        scope, headline, reason = counted(total, "take"), "No take was kept", "None of them met the selection."
    else:
        scope, headline, reason = "0 takes", "No take could be scored", ""
    data = {
        "scope": scope + (f", and {len(failures):,} not scored" if failures else ""),
        "headline": headline,
        "reason": reason,
        "groups": sections,
        "requests": take_data.requests,
        "failures": failure_data(failures),
        "model": bundle.manifest.label,
        "slope": bundle.manifest.calibration.slope,
        "name": page.path.stem,
    }
    page.write(f"{scope}, ranked", "ranking.js", data)


def _within_limit(groups: Mapping[str, Sequence[Scored]]) -> dict[str, Sequence[Scored]]:
    """Every group's first take comes before any group's second."""
    order = sorted((place, number) for number, takes in enumerate(groups.values()) for place in range(len(takes)))
    sizes = {number: place + 1 for place, number in order[:MAX_TAKES]}
    return {title: takes[: sizes[number]] for number, (title, takes) in enumerate(groups.items()) if number in sizes}


def _points(takes: Sequence[Scored]) -> list[list[float] | None]:
    """The leading principal components of the embeddings, with a mean square length of 1.

    `tune` learns a linear function of the embedding, so these say what a vote would tell it. Silence has none.
    """
    audible = [index for index, take in enumerate(takes) if take.encodings[0].frames]
    points: list[list[float] | None] = [None] * len(takes)
    if audible:
        embeddings = np.stack([takes[index].encodings[0].embedding for index in audible]).astype(float)
        centred = embeddings - embeddings.mean(axis=0)
        axes = np.linalg.svd(centred, full_matrices=False).Vh[:_DIMENSIONS]
        scale = np.sqrt(centred.var(axis=0).sum()) + 1e-6  # one for all dimensions, as in `tune`
        for index, point in zip(audible, centred @ axes.T / scale, strict=True):
            points[index] = point.round(3).tolist()
    return points
