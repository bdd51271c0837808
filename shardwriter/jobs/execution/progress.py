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
def show_progress(label: str, total: int, enabled: bool, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts more utterances as done. An earlier run has `done` some."""
    console = Console(stderr=True)
    if not enabled or not total:
        yield lambda _: None
    elif console.is_interactive:
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda count: bar.advance(task, count)
    else:
        lines = _Lines(label, total, done)
        yield lines.advance
        lines.print()


def counted(inputs: Iterable[Item], enabled: bool) -> Iterator[Item]:
    """Listing a large corpus takes long, and has no known end."""
    last_line = time.monotonic()
    for count, item in enumerate(inputs, 1):
        yield item
        if enabled and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            print(f"Listing: {count:,} utterances so far", file=sys.stderr, flush=True)


class _Lines:
    def __init__(self, label: str, total: int, done: int) -> None:
        self._label, self._total, self._before, self._done = label, total, done, done
        self._began = self._last_line = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        if self._done < self._total and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self.print()

    def print(self) -> None:
        self._last_line = time.monotonic()
        line = f"{self._label}: {self._done:,} of {self._total:,} utterances ({100 * self._done // self._total}%)"
        if self._before < self._done < self._total:
            left = (self._last_line - self._began) * (self._total - self._done) / (self._done - self._before)
            line += f", {timedelta(seconds=round(left))} left"
        print(line, file=sys.stderr, flush=True)
