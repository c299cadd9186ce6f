"""Join a codec's small frames into blocks inside FFmpeg, which is cheaper than converting each in Python."""

from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np

from tiny_eval.audio.samples import BLOCK_FRAMES, Block, to_float


def joined_frames(batches: Iterable[list[av.AudioFrame]]) -> Iterator[Block]:
    """Empties each batch, so that the decoder reuses its buffers while they are still in the CPU's cache."""
    fifo, channels = av.AudioFifo(), 0
    for batch in batches:
        for frame in batch:
            frame.pts = None
            # Joined files may change midway. A queue refuses that, but PyAV 17's crashes on a new number of channels.
            if frame.layout.nb_channels == channels:
                try:
                    fifo.write(frame)
                    continue
                except ValueError:
                    pass
            yield from _drained(fifo)
            fifo, channels = av.AudioFifo(), frame.layout.nb_channels
            fifo.write(frame)
        batch.clear()
        if fifo.samples >= BLOCK_FRAMES:
            yield from map(_block, fifo.read_many(BLOCK_FRAMES))
    yield from _drained(fifo)


def _drained(fifo: av.AudioFifo) -> Iterator[Block]:
    return map(_block, fifo.read_many(BLOCK_FRAMES, partial=True) if fifo.samples else ())


def _block(frame: av.AudioFrame) -> Block:
    if frame.format.name == "fltp":  # what lossy decoders give
        planes: tuple[Any, ...] = frame.planes  # PyAV's stubs do not declare them as buffers
        return Block([np.frombuffer(plane, np.float32, frame.samples) for plane in planes], frame.sample_rate)
    samples = frame.to_ndarray()
    channels = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
    return Block(to_float(channels), frame.sample_rate)
