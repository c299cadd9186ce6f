"""Bring blocks of mono samples to a front end's rate, with the resampler that it names."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from tiny_eval.decode import Samples, frame_channels
from tiny_eval.errors import TinyEvalError
from tiny_eval.settings import FrontEnd

if TYPE_CHECKING:
    import av

# Half FFmpeg's default length. At 24 kHz it is flat within 0.5 dB to 10 kHz, and what folds back there is 44 dB down.
_FILTER_DOWN = "filter_size=16:kaiser_beta=6"
_FILTER_UP = "filter_size=64:kaiser_beta=6"  # its edge lies among the heard bands, where images would pass for treble
_FEWEST_SAMPLES = 100  # at the lower rate; swresample returns nothing for less than its filter's length


@contextmanager
def _filter_graph(source_rate: int, target_rate: int) -> Iterator["av.filter.Graph"]:
    import av

    graph, taps = av.filter.Graph(), _FILTER_DOWN if source_rate > target_rate else _FILTER_UP
    graph.threads = 1
    graph.link_nodes(
        graph.add_abuffer(sample_rate=source_rate, format="fltp", layout="mono"),
        graph.add("aresample", f"{target_rate}:osf=fltp:{taps}"),
        graph.add("abuffersink"),
    ).configure()
    try:
        yield graph
    finally:
        # A graph and its filters refer to each other, and it has no `close`. Left to the garbage collector,
        # which cannot see FFmpeg's buffers, they would pile up at 3 MB a clip.
        for filters in gc.get_referents(graph):
            if isinstance(filters, dict | list):
                filters.clear()


def _swresample(blocks: Iterable[Samples], source_rate: float, front_end: FrontEnd) -> Iterator[Samples]:
    """Over twice as fast as soxr from 44.1 kHz."""
    import av

    rate = round(source_rate)

    def as_frame(samples: Samples) -> av.AudioFrame:
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = rate
        return frame

    def frames() -> Iterator[av.AudioFrame | None]:
        missing = round(_FEWEST_SAMPLES * max(1, rate / front_end.sample_rate))
        for block in blocks:
            missing -= len(block)
            yield as_frame(block)
        if missing > 0:
            yield as_frame(np.zeros(missing, np.float32))
        yield None  # flushes the filter

    with _filter_graph(rate, front_end.sample_rate) as graph:
        for frame in frames():
            graph.push(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while isinstance(resampled := graph.pull(), av.AudioFrame):
                    yield frame_channels(resampled)[0]


def _soxr(blocks: Iterable[Samples], source_rate: float, front_end: FrontEnd) -> Iterator[Samples]:
    """A sharp filter, for teachers."""
    import soxr

    stream = soxr.ResampleStream(source_rate, front_end.sample_rate, 1, dtype="float32")
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def _resampy(blocks: Iterable[Samples], source_rate: float, front_end: FrontEnd) -> Iterator[Samples]:
    """torchaudio's default filter, which CMI-RM uses: soxr's sharper one moves its scores by up to 0.14."""
    try:
        import resampy
    except ImportError:
        raise TinyEvalError("this bundle resamples with resampy; run `pip install resampy`") from None
    wanted = source_rate * ((front_end.max_seconds or float("inf")) + 1)
    kept, length = [], 0
    for block in blocks:
        kept.append(block)
        if (length := length + len(block)) > wanted:
            break
    # resampy rounds the length down and torchaudio up; the zeros are what both assume past the end.
    samples = np.concatenate([*kept, np.zeros(int(source_rate / front_end.sample_rate) + 1, np.float32)])
    options = {"filter": "sinc_window", "num_zeros": 6, "precision": 12, "rolloff": 0.99, "window": np.hanning}
    resampled = resampy.resample(samples, source_rate, front_end.sample_rate, parallel=False, **options)
    yield resampled[: int(np.ceil(length * front_end.sample_rate / source_rate))]


RESAMPLERS = {"swresample": _swresample, "soxr": _soxr, "resampy": _resampy}
