"""Plain threads over kernels that release the GIL. Unlike OpenMP, they survive a fork."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from fastequiv import checks, progress

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_MAX_THREADS = 1024
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_chosen: int | None = None
_limit: ContextVar[int | None] = ContextVar("limit", default=None)
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)
_listener: ContextVar[Callable[[int, int | None], None] | None] = ContextVar("on", default=None)
_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)


class Abandoned(Exception):
    """Ends a task whose siblings have failed or been interrupted."""


def set_threads(threads: int | None) -> None:
    """Sets the number of threads for the whole process. Answers do not depend on it.

    Args:
        threads: At least 1, or None to restore the default.
    """
    global _chosen
    _chosen = None if threads is None else checks.integer("threads", threads, 1, _MAX_THREADS)


def get_threads() -> int:
    """The number of threads in use.

    Returns:
        What `set_threads` chose, else FASTEQUIV_THREADS, else the cores that the process may use.
    """
    if threads := _limit.get() or _chosen:
        return threads
    if text := os.environ.get("FASTEQUIV_THREADS", "").strip():
        value = int(text) if text.isdecimal() else text
        return checks.integer("FASTEQUIV_THREADS", value, 1, _MAX_THREADS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _setting(variable: ContextVar[_Result], value: _Result) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps the work inside the block on the calling thread."""
    with _setting(_limit, 1):
        yield


@contextmanager
def reporting(listener: Callable[[int, int | None], None] | None) -> Iterator[None]:
    """Runs inside the block tell `listener` their step and their horizon now and then."""
    with _setting(_listener, listener):
        yield


@contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[None]:
    """Work inside the block calls `check` now and then, on any thread, and ends if it raises."""
    with _setting(_check, check):
        yield


def checkpoint(step: int, horizon: int | None) -> None:
    """Called between slices of a long run."""
    if listener := _listener.get():
        listener(step, horizon)
    progress.report(step, horizon, "steps")
    poll()


def poll() -> None:
    """Called between slices of work that has no steps to count."""
    if (stop := _stop.get()) and stop.is_set():
        raise Abandoned
    if check := _check.get():
        check()
    progress.refresh()


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="fastequiv")


# A child has the parent's pool but none of its threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_map(work: Callable[[_Task], _Result], tasks: Sequence[_Task]) -> list[_Result]:
    """`map` on all threads. The caller works too, so Ctrl-C reaches it between tasks."""
    if len(tasks) == 1:
        return [work(tasks[0])]

    def polled(task: _Task) -> _Result:
        poll()  # a short task never reaches a checkpoint
        return work(task)

    helpers = min(get_threads(), len(tasks)) - 1
    if helpers <= 0:
        return [polled(task) for task in tasks]
    results: dict[int, _Result] = {}
    pending = iter(range(len(tasks)))
    stop = threading.Event()

    def drain() -> None:
        _limit.set(1)
        _stop.set(stop)
        try:
            for index in pending:
                results[index] = polled(tasks[index])
        except Abandoned:
            pass
        except BaseException:
            stop.set()
            raise

    futures = []
    try:
        for _ in range(helpers):
            futures.append(_pool().submit(copy_context().run, drain))
        copy_context().run(drain)
        for future in futures:
            if not future.cancel():
                future.result()
    finally:
        # No kernel may outlive the arrays that it writes to.
        stop.set()
        for future in futures:
            if not future.cancel():
                future.exception()
    return [results[index] for index in range(len(tasks))]
