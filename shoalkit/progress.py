"""Progress of long stages: a bar on a terminal or in Jupyter, log lines in a batch job.

Nothing is shown outside `show_progress()`, so library calls are silent by default.
"""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

# Reports the units done so far, with a short remark.
Report = Callable[[int, str], None]
Display = Callable[[str, int | None], AbstractContextManager[Report]]

LOG_SECONDS = 10.0  # between a stage's lines in a log
LEAST_SECONDS = 0.1  # a shorter stage leaves no line, as it would read "0.0 s" or "0.1 s"
REDRAW_SECONDS = 0.2  # between updates of a notebook's bar

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Show the stages that run inside this block. False leaves things as they are."""
    token = _display.set(_choose_display() if enabled else _display.get())
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def stage(name: str, total: int | None = None) -> Iterator[Report]:
    """One stage of a run; call what it yields with the units done and a remark."""
    display = _display.get()
    if display is None:
        yield lambda done, remark: None
        return
    # The steps of a stage are not stages of their own.
    token = _display.set(None)
    try:
        with display(name, total) as report:
            yield report
    finally:
        _display.reset(token)


def _choose_display() -> Display:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return _notebook_bar
    return _terminal_bar if sys.stderr.isatty() else _log_lines


@contextmanager
def _terminal_bar(name: str, total: int | None) -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    title = TextColumn("{task.description:<24}", markup=False)
    remark = TextColumn("{task.fields[remark]}", markup=False)
    console, started = Console(stderr=True), time.monotonic()
    with Progress(
        title, BarColumn(20), TimeElapsedColumn(), remark, console=console, redirect_stdout=False
    ) as bar:
        task = bar.add_task(name, total=total, remark="")
        yield lambda done, text: bar.update(task, completed=done, remark=text)
        bar.update(task, total=1, completed=1)
        bar.live.transient = time.monotonic() - started < LEAST_SECONDS


@contextmanager
def _notebook_bar(name: str, total: int | None) -> Iterator[Report]:
    from IPython.display import HTML, DisplayHandle

    handle = DisplayHandle()

    def bar(share: float | None, remark: str) -> HTML:
        value = "" if share is None else f' value="{share:.3f}"'
        text = ": ".join(filter(None, [name, remark]))
        return HTML(f"<progress{value}></progress> {html.escape(text)}")

    def draw(done: int, remark: str, finished: bool) -> None:
        handle.update(bar(1.0 if finished else done / total if total else None, remark))

    try:
        handle.display(bar(None, ""))
        with _throttled(draw, REDRAW_SECONDS) as report:
            yield report
    except BaseException:  # or the bar would seem to run for ever
        handle.update(bar(0.0, "stopped"))
        raise


def _log_lines(name: str, total: int | None) -> AbstractContextManager[Report]:
    started = time.monotonic()

    def draw(done: int, remark: str, finished: bool) -> None:
        state = f"{done:,} of {total:,}" if total else "running"
        if finished:
            if (seconds := time.monotonic() - started) < LEAST_SECONDS:
                return
            state = f"done in {seconds:.1f} s"
        details = ", ".join(filter(None, [state, remark]))
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {name}: {details}", file=sys.stderr)

    return _throttled(draw, LOG_SECONDS)


@contextmanager
def _throttled(draw: Callable[[int, str, bool], None], seconds: float) -> Iterator[Report]:
    """Draw at most once in `seconds`, and once more when the stage ends well."""
    latest, drawn = (0, ""), time.monotonic()

    def report(done: int, remark: str) -> None:
        nonlocal latest, drawn
        latest = (done, remark)
        if time.monotonic() - drawn >= seconds:
            drawn = time.monotonic()
            draw(done, remark, False)

    yield report
    draw(*latest, True)
