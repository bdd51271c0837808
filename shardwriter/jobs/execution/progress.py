"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def show_progress(
    label: str, total: int, enabled: bool, done: int = 0, unit: str = "utterances"
) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts more utterances as done. An earlier run has `done` some."""
    console = Console(stderr=True)
    if not enabled or not total:
        yield lambda _: None
    elif console.is_interactive:
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda count: bar.advance(task, count)
    else:
        before, began = done, time.monotonic()
        last_line = began

        def advance(count: int, is_last: bool = False) -> None:
            nonlocal done, last_line
            done += count
            if is_last or (done < total and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES):
                last_line = time.monotonic()
                line = f"{label}: {done:,} of {total:,} {unit} ({100 * done // total}%)"
                if before < done < total:
                    line += f", {timedelta(seconds=round((last_line - began) * (total - done) / (done - before)))} left"
                print(line, file=sys.stderr, flush=True)

        yield advance
        advance(0, is_last=True)


def counted(inputs: Iterable[Item], enabled: bool) -> Iterator[Item]:
    """Listing a large corpus takes long, and has no known end."""
    last_line = time.monotonic()
    for count, item in enumerate(inputs, 1):
        yield item
        if enabled and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            print(f"Listing: {count:,} utterances so far", file=sys.stderr, flush=True)
