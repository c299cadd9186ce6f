"""Stream requests through a pool and give their outcomes in order, holding only a few at a time."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import repeat

from tiny_eval.batch.pool import EncoderPool, usable_cores
from tiny_eval.batch.request import Failure, Outcome, Request, Scored
from tiny_eval.batch.snapshot import snapshot
from tiny_eval.batch.unexpected import blamed_on
from tiny_eval.errors import TinyEvalError
from tiny_eval.model.audio_encoder import Encoding
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.results import Score

_ROWS_AHEAD_PER_JOB = 16  # enough that one long file does not leave the other cores idle
_BYTES_AHEAD_PER_JOB = 8_000_000  # of audio that waiting requests hold in memory

_Started = tuple[Callable[[], Outcome], int]  # what finishes a request, and the bytes of audio that it holds


def score_requests(
    bundle: Bundle,
    requests: Iterable[Request | Failure],
    jobs: int | None = None,
    reference: Encoding | None = None,
    *,
    live: bool = False,
    transient: bool = False,
    describing: bool = True,
    scoring: bool = True,
) -> Generator[Outcome, None, None]:
    """`requests` is iterated on the caller's thread, a little ahead. `reference` serves the requests that name none.

    `live` is for a pipe, whose writer may await each answer before it sends the next row. That input is read on a
    thread of its own, and a URL that recurs in it is fetched afresh. `transient` is for audio that may change
    once the next request is asked for, as when a generator refills one buffer or rewrites one file. A caller that
    will not describe the encodings saves a little by saying so, and so does one that needs no scores.
    """
    jobs = jobs or usable_cores()
    threads = jobs if live or jobs > 1 else 0
    with closing(EncoderPool(bundle, threads, cache_urls=not (live or transient))) as pool:

        def start(request: Request | Failure) -> _Started:
            is_safe = True
            if transient and isinstance(request, Request):
                request, is_safe = snapshot(request)
            finish = _start(bundle, pool, request, reference, describing, scoring)
            if not is_safe:
                outcome = finish()
                return lambda: outcome, 0
            return finish, _bytes_held(request)

        yield from (_finish_live if live else _finish)(map(start, requests), threads)


def score_one(bundle: Bundle, request: Request, jobs: int | None = None) -> Scored:
    """A single clip starts no thread. A failure raises."""
    (outcome,) = score_requests(bundle, [request], jobs if len(request.clips) > 1 else 1, describing=False)
    if isinstance(outcome, Failure):
        raise TinyEvalError(outcome.error)
    return outcome


def score_all(
    bundle: Bundle, requests: Iterable[Request], jobs: int | None = None, reference: Encoding | None = None
) -> list[tuple[Score, ...]]:
    """Each request's scores. The first failure raises, under its `sample_id`."""
    scores = []
    with closing(score_requests(bundle, requests, jobs, reference, describing=False)) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                raise TinyEvalError(f"{outcome.sample_id}: {outcome.error}")
            scores.append(outcome.scores)
    return scores


def _bytes_held(request: Request | Failure) -> int:
    clips = (*request.clips, request.reference) if isinstance(request, Request) else ()
    sources = (clip.source for clip in clips if clip)
    return sum(len(s) if isinstance(s, bytes | bytearray) else getattr(s, "nbytes", 0) for s in sources)


def _is_enough(rows: int, held: int, threads: int) -> bool:
    """Whether to finish a request before another is read. However large they are, each thread gets one."""
    return rows > _ROWS_AHEAD_PER_JOB * threads or (rows > threads and held > _BYTES_AHEAD_PER_JOB * threads)


def _finish(started: Iterator[_Started], threads: int) -> Iterator[Outcome]:
    pending: deque[_Started] = deque()
    held = 0
    try:
        for entry in started:
            pending.append(entry)
            held += entry[1]
            while _is_enough(len(pending), held, threads):
                held -= pending[0][1]
                yield pending.popleft()[0]()
    except TinyEvalError:  # input that turns out to be unreadable does not cost the rows before it
        yield from (finish() for finish, _ in pending)
        raise
    while pending:
        yield pending.popleft()[0]()


def _finish_live(started: Iterator[_Started], threads: int) -> Iterator[Outcome]:
    pending: queue.SimpleQueue[_Started | BaseException | None] = queue.SimpleQueue()
    taken = threading.Condition()
    held, stopped = 0, False

    def feed() -> None:
        nonlocal held
        try:
            for entry in started:
                with taken:
                    pending.put(entry)
                    held += entry[1]
                    while not stopped and _is_enough(pending.qsize(), held, threads):
                        taken.wait()
                    if stopped:
                        return
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    threading.Thread(target=feed, daemon=True).start()
    try:
        while (entry := pending.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            with taken:
                held -= entry[1]
                taken.notify()
            yield entry[0]()
    finally:
        with taken:
            stopped = True
            taken.notify()


def _start(
    bundle: Bundle,
    pool: EncoderPool,
    request: Request | Failure,
    shared_reference: Encoding | None,
    describing: bool,
    scoring: bool,
) -> Callable[[], Outcome]:
    """Queue the request's heavy work, and return what finishes it."""
    if isinstance(request, Failure):
        return lambda: request
    reference = pool.encode(request.reference) if request.reference else None
    with_onsets = describing or bundle.needs_tempo(request.prompt)
    encodings = [pool.encode(clip, with_onsets) for clip in request.clips]
    sung = [pool.check_lyrics(clip, request.lyrics) for clip in request.clips]

    def finish() -> Outcome:
        try:
            with blamed_on(*request.clips):
                context = Context(request.prompt, request.lyrics, reference.result() if reference else shared_reference)
                encoded = tuple(future.result() for future in encodings)
                lyrics = [future.result() if future else None for future in sung]
                bundle.text.prompt(request.prompt)  # refuses one that is past the limit
                scores = tuple(map(bundle.score_encoding, encoded, repeat(context), lyrics)) if scoring else ()
        except TinyEvalError as error:
            return request.failed(str(error), tuple(future.exception() is None for future in encodings))
        return Scored(request, context, encoded, scores)

    return finish
