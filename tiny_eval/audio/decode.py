"""Decode a clip into blocks of float32 samples at its own rate.

soundfile reads uncompressed files, where it is four times as fast as PyAV. PyAV reads everything else:
libsndfile's compressed decoders drop parts of ordinary MP3s without a word, and it has no AAC.
"""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tiny_eval.audio.containers import first_audio, tagged_flac_end
from tiny_eval.audio.excerpts import Excerpts
from tiny_eval.audio.pcm import open_pcm, pcm_blocks
from tiny_eval.audio.samples import BLOCK_FRAMES, CUT_OFF, Block, check_limits, frames_within, to_float, wanted_spans
from tiny_eval.audio.source import open_source, section
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError


def decode(
    clip: Clip, warnings: list[str], file: BinaryIO | None = None, excerpts: Excerpts | None = None
) -> Generator[Block, None, None]:
    """Yield the clip's span, and add to `warnings` what is wrong with the file but does not stop it being heard.

    `file` is the clip's source, if the caller has it open. Given `excerpts`, only those are decoded, if any.
    """
    empty = excerpts is None
    for block in _file_blocks(clip, file, warnings, excerpts) if clip.is_encoded else _array_blocks(clip, excerpts):
        empty = False
        yield block
    if empty and clip.start_time:
        cause = "the file is cut off before that" if CUT_OFF in warnings else "times are in seconds"
        raise TinyEvalError(f"{clip.name}: no audio from start_time {clip.start_time:g}; {cause}")
    if empty:
        raise TinyEvalError(f"{clip.name}: holds no audio samples; export it again")


def as_array(source: Any) -> NDArray[Any]:
    values = source
    if hasattr(source, "is_floating_point"):  # a torch tensor, perhaps on a GPU, in bf16 or with gradients
        values = (source.float() if source.is_floating_point() else source).detach().cpu()
    try:
        samples = np.asarray(values)
    except ValueError:
        samples = np.asarray(None)
    if samples.dtype.kind not in "fiu" or samples.ndim == 0:
        found = type(source).__name__ + (f" of {samples.dtype}" if samples.ndim else "")
        raise TinyEvalError(f"audio must be a path, a URL, bytes or an array of samples, not {found}")
    return samples


def _array_blocks(clip: Clip, excerpts: Excerpts | None) -> Iterator[Block]:
    samples = as_array(clip.source)
    if clip.sample_rate is None:
        raise TinyEvalError(f"{clip.name}: has no sample rate; pass sample_rate")
    if samples.dtype.kind != "f" and samples.itemsize == 8:
        raise TinyEvalError(f"{clip.name}: 64-bit integers have no known full scale; pass floats, int16 or int32")
    shape, samples = samples.shape, np.atleast_2d(samples.squeeze())
    if samples.ndim > 2:
        raise TinyEvalError(f"{clip.name}: has shape {shape}; pass one clip, or give a batch to rank or score_many")
    if samples.size == 0:
        return
    if samples.shape[0] > samples.shape[1]:
        samples = samples.T
    check_limits(clip, len(samples), clip.sample_rate, samples.shape[1] / max(clip.sample_rate, 1))
    rate, frames = clip.sample_rate, samples.shape[1]
    for index, times in enumerate(wanted_spans(clip, excerpts, frames / rate)):
        start, stop = frames_within(times, rate, frames)
        for first in range(start, stop, BLOCK_FRAMES):
            yield Block(to_float(samples[:, first : min(first + BLOCK_FRAMES, stop)]), rate, index)
    if excerpts:
        excerpts.found(frames / rate)


def _file_blocks(clip: Clip, file: BinaryIO | None, warnings: list[str], excerpts: Excerpts | None) -> Iterator[Block]:
    with nullcontext(file) if file else open_source(clip) as file:
        blocks = _joined_blocks(clip, file, first_audio(clip, file), warnings, excerpts)
        if clip.copy_to:
            from tiny_eval.audio.playable import copy_decoded

            blocks = blocks if _copied_as_encoded(clip, file) else copy_decoded(clip, blocks)
        yield from blocks


def _copied_as_encoded(clip: Clip, file: BinaryIO) -> bool:
    from tiny_eval.audio.playable import copy_encoded

    file.seek(0)
    return copy_encoded(clip, file)


def keep_copy(clip: Clip, file: BinaryIO) -> None:
    """Make the clip's `copy_to`, for a caller that will not decode all of it."""
    from tiny_eval.audio.playable import copy_decoded

    blocks = _joined_blocks(clip, file, first_audio(clip, file), [], None)
    if not _copied_as_encoded(clip, file):
        deque(copy_decoded(clip, blocks), 0)


def _joined_blocks(
    clip: Clip, file: BinaryIO, start: int, warnings: list[str], excerpts: Excerpts | None
) -> Iterator[Block]:
    """Streaming generators, and `cat`, put whole files one after another. Each is decoded as if it stood alone."""
    part, elapsed = section(file, start), 0.0
    while True:
        if sound := open_pcm(part):
            with sound:
                elapsed, following = yield from pcm_blocks(clip, part, sound, elapsed, warnings, excerpts)
        else:
            from tiny_eval.audio.ffmpeg import ffmpeg_blocks

            part = section(file, start, (end := tagged_flac_end(part)) and start + end)
            elapsed, following = yield from ffmpeg_blocks(clip, part, elapsed, warnings, excerpts)
        if following is None:
            break
        part = section(file, start := start + following)
    if excerpts:
        excerpts.found(elapsed)
