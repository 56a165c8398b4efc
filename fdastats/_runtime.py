"""Threads and progress bars.

Work is cut into pieces that depend on the data alone, and the pieces' results are used in order.
So the number of threads never changes a result.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from fdastats._options import count, is_count

QUIET_SECONDS = 3  # work shorter than this shows no progress bar

Piece = TypeVar("Piece")
Result = TypeVar("Result")

# Pool threads start from the default, so work inside a piece is never split again.
_threads: ContextVar[int] = ContextVar("threads", default=1)


if TYPE_CHECKING:
    from functools import cached_property as cached
else:

    class cached:
        """`cached_property` for the work of a piece. In Python 3.11 that one locks every instance at once."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return (
                self
                if instance is None
                else vars(instance).setdefault(self.compute.__name__, self.compute(instance))
            )


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


class _OneBlasThread:
    """BLAS's thread count belongs to the process, so the first fit in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self.lock, self.users, self.limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limit.enter_context(_blas().limit(limits=1, user_api="blas"))
            self.users += 1

    def __exit__(self, *error: Any) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limit.close()


_one_blas_thread = _OneBlasThread()


@contextmanager
def threads(n_jobs: int | None = None) -> Iterator[None]:
    """Let `each` use `n_jobs` threads (None or -1: the available cores), with BLAS held to one each."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    every_core = n_jobs is None or (is_count(n_jobs) and n_jobs == -1)
    token = _threads.set(cores if every_core else min(count("n_jobs", n_jobs, 1), cores))
    try:
        with _one_blas_thread:
            yield
    finally:
        _threads.reset(token)


def each(work: Callable[[Piece], Result], pieces: Sequence[Piece], parallel: bool = True) -> Iterator[Result]:
    """Yield `work(piece)` in order. Only a few pieces run ahead, which bounds memory and Ctrl-C's wait."""
    workers = min(_threads.get(), len(pieces)) if parallel else 1
    if workers <= 1:
        yield from map(work, pieces)
        return
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[Result]] = deque()
    try:
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def added(parts: Iterable[Any]) -> Any:
    """Add up arrays, or tuples of arrays element by element, in order."""
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total = tuple(a + b for a, b in zip(total, part)) if isinstance(total, tuple) else total + part
    return total


def progress(description: str, steps: Iterable[Any] | None = None, total: int | None = None) -> tqdm:
    """A progress bar on standard error that appears only once the work has taken a while."""
    silent = {"disable": True} if sys.stderr is None else {}  # as under pythonw; else TQDM_DISABLE decides
    return tqdm(steps, desc=description, total=total, delay=QUIET_SECONDS, leave=False, **silent)
