"""Sending a run or a codec to a worker that isn't forked."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from shardwriter.codecs.protocol import Codec
from stream.run.run import Run

Opened = TypeVar("Opened", Run, Codec)


class Late(Generic[Opened]):
    """Call it for its value. A copy in another process opens its own at the first call, and not while it is unpickled.

    Opening can wait minutes for a store, or fail. While it unpickles, a worker neither watches for its trainer's end
    nor has a way to send an error. After a failure, the next call tries again.
    """

    _open: Callable[[], Opened]

    def __init__(self, value: Opened) -> None:
        self._value: Opened | None = value

    def __getstate__(self) -> dict[str, Any]:
        if self._value is None:
            return vars(self)
        # The arguments are unpickled at once, since a recipe's tensor or queue comes as a descriptor of one use.
        reduced: Any = self._value.__reduce__()
        function, arguments = reduced
        return {"_value": None, "_open": partial(function, *arguments)}

    def __call__(self) -> Opened:
        if self._value is None:
            with warnings.catch_warnings(action="ignore"):  # The first process has given them.
                self._value = self._open()
        return self._value
