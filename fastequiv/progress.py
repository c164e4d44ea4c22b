"""The bar that a long call shows on a terminal or in a notebook."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from time import monotonic
from typing import Any, ParamSpec, TypeVar

from fastequiv import checks

_QUIET_SECONDS = 2.0
_FRAME_SECONDS = 0.2
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_chosen: bool | None = None
_outermost: ContextVar["Bar | None"] = ContextVar("outermost", default=None)
_screen = threading.Lock()  # calls on several threads would draw over each other


def set_progress(shown: bool | None) -> None:
    """Turns the progress bars of long calls on or off, for the whole process.

    Args:
        shown: Whether to show them. None restores the default: on, unless FASTEQUIV_PROGRESS is 0.
    """
    global _chosen
    _chosen = None if shown is None else checks.flag("shown", shown)


def report(done: int, total: int | None, unit: str) -> None:
    """Tells the outermost call's bar how far some work has come."""
    if bar := _outermost.get():
        bar.counts[unit] = done, total
        bar.refresh()


def refresh() -> None:
    """Lets the bar move during work that has nothing to count."""
    if bar := _outermost.get():
        bar.refresh()


@contextmanager
def blocking(is_long: bool) -> Iterator[None]:
    """For a call into a library, during which the bar cannot move: a long one is shown at once."""
    with Bar("steps"):
        if is_long and (bar := _outermost.get()):
            bar.draw()
        yield


def shows_progress(
    unit: str,
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Gives a function a bar for what is reported in this unit while it runs."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @wraps(function)
        def with_bar(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            if _outermost.get():
                return function(*args, **kwargs)
            with Bar(unit):
                return function(*args, **kwargs)

        return with_bar

    return decorate


class Bar:
    """A bar for the work inside a `with` block, unless an enclosing block has one.

    Most calls end before anything is drawn, so until then it only notes the time.
    """

    __slots__ = ("_began", "_close", "_due", "_frame", "_lock", "_token", "counts", "unit")

    def __init__(self, unit: str, quiet_seconds: float | None = None) -> None:
        self.unit = unit
        self.counts: dict[str, tuple[int, int | None]] = {}
        self._began = monotonic()
        self._due = self._began + (_QUIET_SECONDS if quiet_seconds is None else quiet_seconds)
        self._lock = threading.Lock()
        self._close: ExitStack | None = None

    def __enter__(self) -> None:
        self._token = None if _outermost.get() else _outermost.set(self)

    def __exit__(self, *_: object) -> None:
        if self._token:
            _outermost.reset(self._token)
        if self._close:
            self._close.close()

    def refresh(self) -> None:
        if monotonic() >= self._due:
            self.draw()

    def draw(self) -> None:
        with self._lock:
            if not self._close:
                if not _is_wanted() or not _screen.acquire(blocking=False):
                    self._due = monotonic() + _QUIET_SECONDS
                    return
                self._close = ExitStack()
                self._close.callback(_screen.release)
                self._frame = _open_display(self._close, self._began)
            self._due = monotonic() + _FRAME_SECONDS
            done, total = self.counts.get(self.unit, (0, None))
            self._frame(done, total, self._caption())

    def _caption(self) -> str:
        """The count in the bar's own unit, then those of the work inside, which move sooner."""
        counts = sorted(self.counts.copy().items(), key=lambda count: count[0] != self.unit)
        parts = [
            f"{done:,} {unit}" if total is None else f"{done:,} of {total:,} {unit}"
            for unit, (done, total) in counts
        ]
        return "; ".join(parts) or "Working"


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _is_wanted() -> bool:
    by_default = os.environ.get("FASTEQUIV_PROGRESS", "").strip() != "0"
    if not (by_default if _chosen is None else _chosen):
        return False
    try:
        return _in_notebook() or sys.stderr.isatty()
    except (AttributeError, ValueError):  # a program may close or replace its standard error
        return False


def _open_display(closing: ExitStack, began: float) -> Callable[[int, int | None, str], None]:
    """Gives a function that draws a frame. The display vanishes with `closing`."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.BarColumn(20),
        "{task.description}",
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        get_time=monotonic,
    )
    task = bar.add_task("", total=None)
    [state] = bar.tasks
    state.start_time = began
    # Rich's own live display needs ipywidgets in a notebook.
    output: Any = None
    if _in_notebook():
        from IPython.display import display

        output = display({"text/plain": ""}, raw=True, display_id=True)
        closing.callback(output.update, {"text/plain": ""}, raw=True)
    else:
        closing.enter_context(bar)

    def draw(done: int, total: int | None, caption: str) -> None:
        # One call may make several runs, so a full bar can start again.
        state.total, state.finished_time = total, None
        bar.update(task, completed=done, description=caption)
        if output:
            output.update(bar.make_tasks_table(bar.tasks))

    return draw
