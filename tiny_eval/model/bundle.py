"""A loaded bundle: encodes clips, and judges encodings under a prompt. It holds no state between calls."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tiny_eval.clip import Clip
from tiny_eval.model.audio_encoder import Encoding, encode
from tiny_eval.model.manifest import Manifest, find_bundle
from tiny_eval.model.scoring import score_encoding
from tiny_eval.model.session import Array, Runnable, Session, WindowBatcher, embed_together, providers
from tiny_eval.model.text_encoder import TextEncoder, load_tokenizer, sung_lines
from tiny_eval.model.wishes import read_wishes
from tiny_eval.results import Comparison, Score, SungLyrics

if TYPE_CHECKING:
    from tiny_eval.model.asr import LyricsChecker


@dataclass(frozen=True)
class Context:
    """What a clip was asked to be."""

    prompt: str = ""
    lyrics: str = ""
    reference: Encoding | None = None


def _optional_graph(path: Path, optimize: bool = True) -> Runnable | None:
    return Session(path, optimize=optimize) if path.exists() else None


@dataclass(eq=False)
class Bundle:
    manifest: Manifest
    audio: Runnable
    text: TextEncoder
    head: Runnable
    folder: Path
    audio_path: Path | None = None  # what a worker process would load
    batcher: WindowBatcher | None = None

    @classmethod
    def load(cls, model: str | Path, device: str = "cpu") -> "Bundle":
        providers(device)
        folder = find_bundle(model)
        manifest = Manifest.load(folder)
        audio_path = manifest.audio_graph(folder, device)
        # A student's text side and head are too small to repay a trip to the GPU.
        rest_device = device if manifest.size == "full" else "cpu"
        with ThreadPoolExecutor(1) as loader:
            # ONNX Runtime leaves the GIL free while it loads a graph.
            audio = loader.submit(Session, audio_path, device)
            text = loader.submit(Session, folder / "text.onnx", rest_device)
            head = loader.submit(Session, folder / "head.onnx", rest_device, optimize=manifest.size == "full")
            song = loader.submit(_optional_graph, folder / "song.onnx", optimize=False)
            import_module("tiny_eval.audio.ffmpeg")  # nearly every clip needs it
            encoder = TextEncoder(load_tokenizer(folder / "tokenizer.json"), text.result(), manifest.text == "verbatim")
        batcher = WindowBatcher(audio.result()) if device != "cpu" else None
        bundle = cls(manifest, audio.result(), encoder, head.result(), folder, audio_path, batcher)
        bundle.song_head = song.result()
        return bundle

    def encode(self, clip: Clip, abandoned: Callable[[], bool] | None = None, with_onsets: bool = True) -> Encoding:
        embed = self.batcher or partial(embed_together, self.audio)
        return encode(clip, self.manifest.front_end, embed, abandoned, with_onsets)

    @cached_property
    def lyrics_checker(self) -> "LyricsChecker":
        from tiny_eval.model.asr import LyricsChecker

        return LyricsChecker(self.folder, self.manifest.asr or {})

    def checks_lyrics(self, lyrics: str) -> bool:
        return self.manifest.asr is not None and bool(sung_lines(lyrics))

    def needs_tempo(self, prompt: str) -> bool:
        """Whether a score under this prompt depends on the clip's tempo."""
        if not (self.manifest.calibration.miss and prompt):
            return False
        return any(
            part.bpm or (not part.wanted and any(tag.startswith("tempo/") for tag in self.tags_named(part.subject)))
            for part in read_wishes(prompt).parts
        )

    def score(self, clip: Clip, context: Context) -> Score:
        encoding = self.encode(clip)
        return self.score_encoding(
            encoding,
            context,
            self.lyrics_checker.check(clip, context.lyrics) if self.checks_lyrics(context.lyrics) else None,
        )

    @cached_property
    def song_head(self) -> Runnable | None:
        return _optional_graph(self.folder / "song.onnx", optimize=False)

    @cached_property
    def tagger(self) -> Runnable | None:
        return _optional_graph(self.folder / "tags.onnx")

    @cached_property
    def tempo_head(self) -> Runnable | None:
        return _optional_graph(self.folder / "tempo.onnx")

    @cached_property
    def tags_named(self) -> Callable[[str], list[str]]:
        """A function from a text to the tags that its words name."""
        tag_of = {word: tag for tag, words in self.manifest.tag_words.items() for word in words.split(",")}
        return lru_cache(1024)(lambda text: [tag_of[token] for token in self.text.tokens(text) if token in tag_of])

    def run_head(
        self, encoding: Encoding, prompt: str = "", lyrics: str = "", reference: Encoding | None = None
    ) -> dict[str, Array]:
        """The head's outputs, for a clip that is not silent."""
        audio = np.concatenate(encoding.frames)
        return self.head.run(
            {
                "audio": audio,
                "audio_weights": encoding.weights,
                "reference": np.concatenate([audio[:0], *(reference.frames if reference else [])]),
                "reference_weights": reference.weights if reference else encoding.weights[:0],
                "prompt": self.text.prompt(prompt)[0],
                "lyrics": self.text.lyrics(lyrics),
            }
        )

    def score_encoding(self, encoding: Encoding, context: Context, sung: SungLyrics | None = None) -> Score:
        return score_encoding(self, encoding, context, sung)

    def compare(self, a: Score, b: Score) -> Comparison:
        # Both orders compute the same number from 0.5 to 1, and 1 minus such a number is exact.
        winner = 1 / (1 + math.exp(-self.manifest.calibration.slope * abs(a.score - b.score)))
        return Comparison(a, b, winner if a.score >= b.score else 1 - winner)
