"""What is heard in one clip, and whether that is what a prompt wishes for.

The score, the description and the verdicts on a prompt's parts all ask one `Analysis`, so they cannot disagree.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.manifest import TagCalibration
from tiny_eval.model.session import Array
from tiny_eval.model.tags import CONFIDENT, FAMILIES
from tiny_eval.model.tempo import Tempo, measure_tempo, mismatch
from tiny_eval.model.wishes import Wish

if TYPE_CHECKING:
    from tiny_eval.model.bundle import Bundle

Verdict = Literal["heard", "missing", "unsure"]

# Words without a tag are judged by their alignment, which is 0, give or take 1, for music that has nothing of them.
_HEARD_ALIGNMENT, _MISSING_ALIGNMENT = 1.5, -0.3
_NOTICED_ODDS = 0.25  # an unwanted sound with these odds of being there counts as half there
_TRACE_SHARE = 0.25  # of the probability under which a tag is absent: so faint a doubt costs nothing
_OPPOSITE: dict[Verdict, Verdict] = {"heard": "missing", "missing": "heard", "unsure": "unsure"}


class Analysis:
    """For a clip that is not silent. `outputs` are the head's, under any prompt. The rest is computed when needed."""

    def __init__(self, bundle: "Bundle", encoding: Encoding, outputs: Mapping[str, Array]) -> None:
        self._bundle, self._encoding = bundle, encoding
        self._outputs = dict(zip(bundle.manifest.tags, outputs["tags"].tolist(), strict=True))

    def _calibrated(self, outputs: Mapping[str, float]) -> dict[str, float]:
        """Without the tags that the bundle does not hear reliably. A bundle of format 1 has no calibration."""
        lines = self._bundle.manifest.tag_calibration
        if not lines:
            return dict(outputs)
        tags = {tag: lines[tag](value) for tag, value in outputs.items() if tag in lines}
        for tag in tags:  # a family is at least as likely as any of its members
            kind, name = tag.split("/")
            for member in FAMILIES.get(name, ()):
                tags[tag] = max(tags[tag], tags.get(f"{kind}/{member}", 0))
        return tags

    @cached_property
    def genres(self) -> dict[str, float]:
        """Every score needs these, and they need no further graph."""
        return self._calibrated({tag: value for tag, value in self._outputs.items() if tag.startswith("genre/")})

    @cached_property
    def tags(self) -> dict[str, float]:
        """From "facet/name" to its probability."""
        outputs = self._outputs
        if tagger := self._bundle.tagger:
            found = tagger.run(self._encoding.head_inputs())["tags"].tolist()
            outputs = outputs | dict(zip(self._bundle.manifest.tagger_tags, found, strict=True))
        tags = self._calibrated(outputs)
        sung, female = tags.get("voice/present", outputs["voice/present"]), tags.get("voice/female", 0.5)
        voices = {"present": sung, "absent": 1 - sung, "female": sung * female, "male": sung * (1 - female)}
        return tags | {f"voice/{name}": value for name, value in voices.items()}

    @cached_property
    def tempo(self) -> Tempo | None:
        assert self._encoding.onsets is not None, "the clip was encoded without its onsets"
        front_end = self._bundle.manifest.front_end
        return measure_tempo(self._encoding.onsets, front_end.frame_rate, self._bundle.tempo_head)

    def alignment(self, text: str) -> float | None:
        """None for text that the model cannot read."""
        if not len(self._bundle.text.prompt(text)[0]):
            return None
        return float(self._bundle.run_head(self._encoding, text)["scores"][1])

    def _named(self, text: str) -> dict[str, float]:
        """The confidence of each tag that the text names. Beside a sound or a genre, a mood only qualifies it."""
        names = self._bundle.tags_named(text)
        known = self.tags
        if any(name.startswith("tempo/") for name in names) and self.tempo:
            known = known | {f"tempo/{pace}": value for pace, value in self.tempo.paces.items()}
        if len(things := [name for name in names if not name.startswith("mood/")]) > 0:
            names = things
        return {name: known[name] for name in names} if all(name in known for name in names) else {}

    def _is_absent(self, tag: str, probability: float) -> bool:
        """By its own probability or by its family's: what is surely not rock is not metal."""
        kind, name = tag.split("/")
        families = [f"{kind}/{family}" for family, members in FAMILIES.items() if name in members]
        known = {tag: probability} | {family: self.tags[family] for family in families if family in self.tags}
        lines = self._bundle.manifest.tag_calibration
        return any(value < lines.get(key, TagCalibration()).absent_below for key, value in known.items())

    def presence(self, text: str) -> float | None:
        """How much of something unwanted is there, from 0 to 1. None if the model cannot read it."""
        if named := self._named(text):
            lines = self._bundle.manifest.tag_calibration
            traces = (_TRACE_SHARE * lines[tag].absent_below if tag in lines else 0 for tag in named)
            confidence = max(max(0, value - trace) for value, trace in zip(named.values(), traces, strict=True))
            return confidence / (confidence + _NOTICED_ODDS * (1 - confidence))
        alignment = self.alignment(text)
        return None if alignment is None else (1 + math.tanh(alignment - 1)) / 2

    def verdict(self, wish: Wish) -> Verdict:
        if wish.bpm:
            off = mismatch(self.tempo, wish.bpm)
            verdict: Verdict = "heard" if off == 0 else "missing" if off == 1 else "unsure"
        elif named := self._named(wish.subject):
            found = [value >= CONFIDENT for value in named.values()]
            absent = [self._is_absent(name, value) for name, value in named.items()]
            # "Piano and drums" is there only if both are, but "no piano or drums" holds only if neither is.
            if wish.wanted:
                verdict = "heard" if all(found) else "missing" if any(absent) else "unsure"
            else:
                verdict = "heard" if any(found) else "missing" if all(absent) else "unsure"
        elif (alignment := self.alignment(wish.subject)) is None:
            verdict = "unsure"
        else:
            verdict = (
                "heard" if alignment > _HEARD_ALIGNMENT else "missing" if alignment < _MISSING_ALIGNMENT else "unsure"
            )
        return verdict if wish.wanted else _OPPOSITE[verdict]
