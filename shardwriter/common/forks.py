"""Which of the processes that were forked from this one still run, whoever forked them.

Forks are numbered from 0. A watched child inherits the only writing end of a pipe, and so do its own children.
"""

import os
import threading
import weakref
from contextlib import suppress

count = 0


class _Child:
    """With no pipe, it is taken to run for ever."""

    def __init__(self, reading: int | None = None) -> None:
        self._reading = reading
        if reading is not None:
            os.set_blocking(reading, False)
            weakref.finalize(self, os.close, reading).atexit = False

    @property
    def has_ended(self) -> bool:
        with suppress(OSError):
            return self._reading is not None and not os.read(self._reading, 1)
        return False


_watched: dict[int, _Child] = {}
_forking = threading.local()


def note_fork(watch: bool) -> None:
    """Just before a fork. Only now are the children that have ended forgotten."""
    global count
    for number, child in list(_watched.items()):
        if child.has_ended:
            _watched.pop(number, None)
    number, count = count, count + 1
    if watch:
        _watched[number] = _Child()
        with suppress(OSError):
            reading, _forking.writing = os.pipe()
            _watched[number] = _Child(reading)


def any_runs(numbers: range) -> bool:
    return any(number in numbers for number in list(_watched))


def _in_parent() -> None:
    if (writing := vars(_forking).pop("writing", None)) is not None:
        os.close(writing)


def _in_child() -> None:
    """The parent counts as a fork that never ends, since it too has all that was inherited."""
    global count, _watched
    vars(_forking).clear()
    _watched, count = {count: _Child()}, count + 1


os.register_at_fork(after_in_parent=_in_parent, after_in_child=_in_child)
