"""Bring blocks of mono samples to a front end's rate, with the resampler that it names."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from tiny_eval.decode import Samples
from tiny_eval.errors import TinyEvalError
from tiny_eval.settings import FrontEnd

# Half FFmpeg's default length. At 24 kHz it is flat within 0.5 dB to 10 kHz, and what folds back there is 44 dB down.
_FILTER_DOWN = "filter_size=16:kaiser_beta=6"
_FILTER_UP = "filter_size=64:kaiser_beta=6"  # its edge lies among the heard bands, where images would pass for treble
_FEWEST_SAMPLES = 100  # at the lower rate; swresample returns nothing for less than its filter's length


def _swresample(blocks: Iterable[Samples], source_rate: float, front_end: FrontEnd) -> Iterator[Samples]:
    """Over twice as fast as soxr from 44.1 kHz."""
    import av

    graph, rate = av.filter.Graph(), round(source_rate)
    graph.threads = 1
    taps = _FILTER_DOWN if rate > front_end.sample_rate else _FILTER_UP
    graph.link_nodes(
        graph.add_abuffer(sample_rate=rate, format="fltp", layout="mono"),
        graph.add("aresample", f"{front_end.sample_rate}:osf=fltp:{taps}"),
        graph.add("abuffersink"),
    ).configure()

    def frames() -> Iterator[av.AudioFrame]:
        missing = round(_FEWEST_SAMPLES * max(1, rate / front_end.sample_rate))
        for block in blocks:
            missing -= len(block)
            yield av.AudioFrame.from_ndarray(block[None], "fltp", "mono")
        if missing > 0:
            yield av.AudioFrame.from_ndarray(np.zeros((1, missing), np.float32), "fltp", "mono")

    for frame in chain(frames(), [None]):
        if frame:
            frame.sample_rate = rate
        graph.push(frame)
        try:
            while isinstance(resampled := graph.pull(), av.AudioFrame):
                yield np.frombuffer(resampled.planes[0], np.float32, resampled.samples)
        except (av.BlockingIOError, av.EOFError):
            continue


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
