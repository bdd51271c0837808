"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def show_progress(label: str, total: int, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts more utterances as done."""
    console = Console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=not (enabled and console.is_terminal),
    )
    task = bar.add_task(label, total=total)
    last_line = time.monotonic()

    def advance(count: int) -> None:
        nonlocal last_line
        bar.advance(task, count)
        if enabled and not console.is_terminal and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.print(f"{label}: {bar.tasks[0].completed:,.0f} of {total:,} utterances", highlight=False)

    with bar:
        yield advance
