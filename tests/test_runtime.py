"""Fits leave the process as they found it."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

from threadpoolctl import threadpool_info, threadpool_limits

from fdastats import _runtime


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_restore_blas():
    with threadpool_limits(2, "blas"):
        first, second, other_thread = _runtime.threads(), _runtime.threads(), Context()
        other_thread.run(first.__enter__)
        second.__enter__()
        other_thread.run(first.__exit__, None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def test_progress_is_silent_without_a_standard_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(_runtime, "QUIET_SECONDS", 0)
    assert list(_runtime.progress("Working", range(3))) == [0, 1, 2]


def test_pieces_work_out_cached_values_at_the_same_time():
    meeting = threading.Barrier(2, timeout=5)

    class Piece:
        @_runtime.cached
        def value(self):
            return meeting.wait()

    pieces = [Piece(), Piece()]
    with ThreadPoolExecutor(2) as pool:
        assert (
            sorted(pool.map(lambda piece: piece.value, pieces)) == sorted(p.value for p in pieces) == [0, 1]
        )
