"""Progress bars for long work. They show only on a terminal, and only once the work has taken a while."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ._text import for_people

_QUIET_SECONDS = 0.5
_screen = threading.Lock()  # Work nests and runs in threads, but a terminal has room for one live bar.


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. Any thread may call it."""
    if not (sys.stderr and sys.stderr.isatty() and _screen.acquire(blocking=False)):
        yield lambda amount: None
        return
    with ExitStack() as stack:
        stack.callback(_screen.release)
        from rich import progress as bars
        from rich.console import Console

        bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        stack.callback(lambda: bar.stop() if bar.live.is_started else None)
        task = bar.add_task(for_people(label), total=total)
        show_at = time.monotonic() + _QUIET_SECONDS

        def advance(amount: int) -> None:
            bar.advance(task, amount)
            if not bar.live.is_started and time.monotonic() > show_at:
                bar.start()

        yield advance
