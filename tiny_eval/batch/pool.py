"""Encode many clips on many cores, each distinct file once."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tiny_eval.batch.unexpected import blamed_on
from tiny_eval.clip import Clip, is_url
from tiny_eval.errors import TinyEvalError
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Bundle
from tiny_eval.results import SungLyrics

if TYPE_CHECKING:
    from tiny_eval.batch.worker import Worker

_SECONDS_BEFORE_WORKERS = 0.5  # a worker takes about half as long to start, so shorter runs stay on threads
_MAX_COPIED_GRAPH_BYTES = 50_000_000  # a larger graph is shared by threads, whose time it spends outside the GIL
_CACHE_BYTES = 8_000_000
_ENTRY_BYTES = 2_000  # the Python objects around a cached encoding
_WINDOW_BYTES = 900  # and what each of its windows holds beside its frames


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm or `taskset` are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _InlineExecutor(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


class EncoderPool:
    """`jobs` threads. Once a run proves long, each hands the encoded audio it gets to a worker process of its own.

    With no jobs, the work is done at once on the caller's thread.
    """

    def __init__(self, bundle: Bundle, jobs: int, cache_urls: bool = True) -> None:
        self._bundle, self._cache_urls = bundle, cache_urls
        self._threads = ThreadPoolExecutor(jobs, "tiny-eval") if jobs else _InlineExecutor()
        graph_bytes = bundle.audio_path.stat().st_size if bundle.audio_path else 0
        self._wants_workers = jobs > 1 and (bundle.batcher is not None or 0 < graph_bytes < _MAX_COPIED_GRAPH_BYTES)
        self._workers: dict[int, Worker] = {}
        self._lock = threading.RLock()
        self._closed = False
        self._started = 0
        self._seconds_spent = 0.0
        self._cache: OrderedDict[object, Future[Encoding]] = OrderedDict()
        self._cached_sizes: dict[object, int] = {}
        self._cache_room = max(_CACHE_BYTES, graph_bytes // 4)

    def encode(self, clip: Clip, with_onsets: bool = False) -> Future[Encoding]:
        identity = clip.identity() if self._cache_urls or not is_url(clip.location or "") else None
        with self._lock:
            key = identity and (identity, with_onsets or (identity, True) in self._cache)
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
            future = self._threads.submit(self._encode, clip, with_onsets)
            if key is not None:
                self._cache[key] = future
                future.add_done_callback(partial(self._account, key))
        return future

    def check_lyrics(self, clip: Clip, lyrics: str) -> Future[SungLyrics] | None:
        return (
            self._threads.submit(self._bundle.lyrics_checker.check, clip, lyrics)
            if self._bundle.checks_lyrics(lyrics)
            else None
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in list(self._workers.values()):
            worker.stop()

    def _account(self, key: object, future: Future[Encoding]) -> None:
        with self._lock:
            if future.cancelled() or future.exception():
                del self._cache[key]
                return
            encoding = future.result()
            windows = sum(frames.nbytes + _WINDOW_BYTES for frames in encoding.frames)
            windows += sum(summary.nbytes for summary in (*encoding.summaries, *encoding.spectra))
            self._cached_sizes[key] = _ENTRY_BYTES + windows + getattr(encoding.onsets, "nbytes", 0)
            self._cache_room -= self._cached_sizes[key]
            while self._cache_room < 0:
                oldest = next(key for key in self._cache if key in self._cached_sizes)
                del self._cache[oldest]
                self._cache_room += self._cached_sizes.pop(oldest)

    def _encode(self, clip: Clip, with_onsets: bool) -> Encoding:
        with self._lock:
            self._started += 1
            # A pair and its reference start no process, however long they are.
            in_worker = self._wants_workers and self._started > 3 and self._seconds_spent > _SECONDS_BEFORE_WORKERS
        if not (in_worker and clip.is_encoded):
            began = time.monotonic()
            try:
                with blamed_on(clip):
                    return self._bundle.encode(clip, lambda: self._closed, with_onsets)
            finally:
                self._seconds_spent += time.monotonic() - began
        plain = clip if clip.location is None else replace(clip, source=clip.location)  # a PathLike may not pickle
        encoding, batcher = self._worker().encode(plain, with_onsets), self._bundle.batcher
        return encoding.holding(batcher(encoding.frames)) if batcher else encoding

    def _worker(self) -> "Worker":
        from tiny_eval.batch.worker import Worker

        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise TinyEvalError("the run was stopped")
            if thread in self._workers and not self._workers[thread].alive:
                self._workers.pop(thread).stop()
            if thread not in self._workers:
                audio_graph = None if self._bundle.batcher else self._bundle.audio_path
                self._workers[thread] = Worker(self._bundle.manifest.front_end, audio_graph)
            return self._workers[thread]
