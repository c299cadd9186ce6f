"""The Python API."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from tiny_eval.batch.arguments import (
    Audio,
    UndecodableError,
    as_clip,
    as_reference,
    as_text,
    is_one_reference,
    is_one_value,
    may_be_reused,
    side_by_side,
)
from tiny_eval.batch.pipeline import score_one, score_requests
from tiny_eval.batch.request import Failure, Request, Scored
from tiny_eval.batch.unexpected import blamed_on
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.describe import check_labels, describe
from tiny_eval.model.manifest import DEFAULT_MODEL, Manifest
from tiny_eval.model.session import Array
from tiny_eval.results import Comparison, Description, Ranked, Score, ScoreParts

Texts: TypeAlias = str | Iterable[str | None] | None
References: TypeAlias = "Audio | Iterable[Audio | None] | None"
OnError: TypeAlias = Literal["raise", "floor"]


def _sampled(clip: Clip, sample_seconds: float | None) -> Clip:
    return clip if sample_seconds is None else replace(clip, sample_seconds=sample_seconds)


def _request(
    name: str,
    audio: Any,
    sample_rate: float | None,
    sample_seconds: float | None,
    prompt: Any,
    lyrics: Any,
    ref_audio: Any = None,
    lengths: Any = None,
) -> Request | Failure:
    """For one candidate, from its own value of each argument."""
    texts, reference = (as_text("prompt", prompt), as_text("lyrics", lyrics)), as_reference(ref_audio, sample_rate)
    if audio is None:
        return Failure(name, "is None, not audio")
    try:
        return Request(name, (_sampled(as_clip(audio, sample_rate, lengths), sample_seconds),), *texts, reference)
    except UndecodableError as error:
        return Failure(name, str(error))


class Scorer:
    """Scores music with a shipped size (by name) or a bundle folder. Thread-safe; pickles as its settings.

    Audio is a path, an http(s) URL, encoded bytes, a Hugging Face audio value, or a mono or stereo array with
    `sample_rate`; of a 2-D array's axes the shorter holds the channels. A `Clip` adds a span, a rate of its own, or
    more channels. Audio that cannot be scored raises `TinyEvalError`. `jobs` is how many cores a call with several
    clips may use: by default, all that the process is allowed. With `sample_seconds`, only about that much of each
    clip is heard, in excerpts that are spread evenly over it.
    """

    def __init__(self, model: str | Path = DEFAULT_MODEL, *, device: str = "cpu", jobs: int | None = None) -> None:
        if jobs is not None and jobs < 1:
            raise TinyEvalError(f"jobs is {jobs}; give 1 or more, or None for all cores")
        self._bundle = Bundle.load(model, device)
        self._device, self._jobs = device, jobs
        # A shipped size travels by name, since it lies elsewhere on another machine.
        self._model = model if model == self._bundle.folder.name and not Path(model).exists() else self._bundle.folder

    def __reduce__(self) -> tuple["partial[Scorer]", tuple[str | Path], dict[str, str]]:
        """The label is for `datasets.map`, which reuses its results for as long as its function pickles the same."""
        return partial(Scorer, device=self._device, jobs=self._jobs), (self._model,), {"_label": self.manifest.label}

    @property
    def manifest(self) -> Manifest:
        return self._bundle.manifest

    def score(
        self,
        audio: Audio,
        prompt: str | None = None,
        *,
        lyrics: str | None = None,
        ref_audio: "Audio | None" = None,
        sample_rate: float | None = None,
        sample_seconds: float | None = None,
    ) -> Score:
        return self._score_together([audio], sample_rate, sample_seconds, prompt, lyrics, ref_audio).scores[0]

    def compare(
        self,
        audio_a: Audio,
        audio_b: Audio,
        prompt: str | None = None,
        *,
        lyrics: str | None = None,
        ref_audio: "Audio | None" = None,
        sample_rate: float | None = None,
        sample_seconds: float | None = None,
    ) -> Comparison:
        scored = self._score_together([audio_a, audio_b], sample_rate, sample_seconds, prompt, lyrics, ref_audio)
        return self._bundle.compare(*scored.scores)

    def score_many(
        self,
        candidates: Iterable[Audio],
        prompt: Texts = None,
        *,
        lyrics: Texts = None,
        ref_audio: References = None,
        sample_rate: float | None = None,
        sample_seconds: float | None = None,
        lengths: Iterable[int] | None = None,
        on_error: OnError = "raise",
    ) -> list[Score]:
        """Scores in the order given. An array of candidates has the batch on its first axis.

        `prompt`, `lyrics` and `ref_audio` are each one for all candidates, or a list with one for each. `lengths` says
        how many samples of each array are not padding. With `on_error="floor"`, a candidate that cannot be scored gets
        the lowest score and the warning `unusable`; a mistake in the call itself still raises.
        """
        if is_one_value(candidates):
            raise TinyEvalError("candidates is one clip; give a list of them")
        unusable = self._unusable_score(on_error)
        shared = {"prompt": prompt, "lyrics": lyrics}
        each: dict[str, Any] = {name: texts for name, texts in shared.items() if not is_one_value(texts)}
        reference = None
        if not is_one_reference(ref_audio):
            each["ref_audio"] = ref_audio
        elif clip := as_reference(ref_audio, sample_rate):  # type: ignore[arg-type]
            reference = self._score_together([clip], sample_rate).encodings[0]
        if lengths is not None:
            each["lengths"] = lengths

        def requests() -> Iterator[Request | Failure]:
            for number, (audio, own) in enumerate(side_by_side(candidates, each)):
                name = f"candidate {number}"
                try:
                    yield _request(name, audio, sample_rate, sample_seconds, **(shared | own))
                except TinyEvalError as error:
                    raise TinyEvalError(f"{name}: {error}") from None

        transient = any(map(may_be_reused, (candidates, each.get("ref_audio"))))
        scores = []
        outcomes = score_requests(
            self._bundle, requests(), self._jobs, reference, transient=transient, describing=False
        )
        with closing(outcomes):
            for outcome in outcomes:
                if isinstance(outcome, Scored):
                    scores.append(outcome.scores[0])
                elif unusable and not any(outcome.readable):  # a bad prompt or reference is not the candidate's fault
                    scores.append(unusable)
                else:
                    raise TinyEvalError(f"{outcome.sample_id}: {outcome.error}")
        return scores

    def rank(
        self,
        candidates: Iterable[Audio],
        prompt: Texts = None,
        *,
        lyrics: Texts = None,
        ref_audio: References = None,
        sample_rate: float | None = None,
        sample_seconds: float | None = None,
        lengths: Iterable[int] | None = None,
        on_error: OnError = "raise",
        top_k: int | None = None,
    ) -> list[Ranked]:
        """`score_many`, best first; equal scores keep the order given."""
        if top_k is not None and top_k < 1:
            raise TinyEvalError(f"top_k is {top_k}; give 1 or more, or None for all")
        scores = self.score_many(
            candidates,
            prompt,
            lyrics=lyrics,
            ref_audio=ref_audio,
            sample_rate=sample_rate,
            sample_seconds=sample_seconds,
            lengths=lengths,
            on_error=on_error,
        )
        return sorted((Ranked(*pair) for pair in enumerate(scores)), key=lambda ranked: -ranked.result.score)[:top_k]

    def describe(
        self,
        audio: Audio,
        *,
        labels: Iterable[str] | None = None,
        prompt: str | None = None,
        sample_rate: float | None = None,
        sample_seconds: float | None = None,
    ) -> Description:
        """What the model hears, which of `labels` fits best, and which parts of `prompt` are there."""
        if isinstance(labels, str):
            raise TinyEvalError("labels is one string; give a list of them")
        choices = [] if labels is None else list(dict.fromkeys(map(str, labels)))
        check_labels(self._bundle, choices)
        text, clip = as_text("prompt", prompt), _sampled(as_clip(audio, sample_rate), sample_seconds)
        with blamed_on(clip):
            return describe(self._bundle, self._bundle.encode(clip), choices, text)

    def embed(self, audio: Audio, *, sample_rate: float | None = None, sample_seconds: float | None = None) -> Array:
        """The clip's embedding, [width]: the mean over time of the audio encoder's outputs."""
        clip = as_clip(audio, sample_rate)
        encoding = self._score_together([clip], sample_rate, sample_seconds).encodings[0]
        if not encoding.frames:
            raise TinyEvalError(f"{clip.name}: is silent, so it has no embedding")
        return encoding.embedding

    def _score_together(
        self,
        audios: list[Audio],
        sample_rate: float | None,
        sample_seconds: float | None = None,
        prompt: str | None = None,
        lyrics: str | None = None,
        ref_audio: "Audio | None" = None,
    ) -> Scored:
        clips = tuple(_sampled(as_clip(audio, sample_rate), sample_seconds) for audio in audios)
        texts = as_text("prompt", prompt), as_text("lyrics", lyrics)
        return score_one(self._bundle, Request(0, clips, *texts, as_reference(ref_audio, sample_rate)), self._jobs)

    def _unusable_score(self, on_error: OnError) -> Score | None:
        if on_error == "raise":
            return None
        if on_error != "floor":
            raise TinyEvalError(f'on_error is {on_error!r}; choose "raise" or "floor"')
        if (floor := self.manifest.calibration.floor) is None:
            raise TinyEvalError(f'{self.manifest.name} has no lowest score, so on_error cannot be "floor"')
        return Score(floor, floor, floor, 0.0, ("unusable",), parts=ScoreParts(silence=floor), heard_seconds=0.0)
