"""When to try a request again, and when to give up."""

import asyncio
import logging
import multiprocessing
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from shardwriter.errors import require_integer, require_positive
from shardwriter.storage.abandon import stop_if_abandoned
from shardwriter.storage.failures import GIVEN_UP, explain, is_passing, may_be_a_mistake
from shardwriter.storage.urls import redact

Result = TypeVar("Result")

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 0.1, 30.0, 300.0
_TRIES_OF_A_NEW_ADDRESS, _QUIET_TRIES = 3, 5
_log = logging.getLogger("speechshards")
# Not the global generator: that is the trainer's, and is seeded alike on all ranks.
_jitter = random.SystemRandom()


@dataclass
class Patience:
    """One store's settings. `answered` is whether it has ever been reached."""

    stall_seconds: float = 30
    max_attempts: int = 20
    answered: bool = False

    def __post_init__(self) -> None:
        require_positive("stall_seconds", self.stall_seconds)
        require_integer("max_attempts", self.max_attempts, 1)

    def pause(self, error: Exception, failures: int, url: str) -> float:
        """Seconds to wait after this many failures in a row. Raises the error if it is time to give up."""
        if not is_passing(error):
            raise error
        # An address that never answered is more likely mistyped than down. A worker's has answered its parent.
        mistyped = may_be_a_mistake(error) and not self.answered and multiprocessing.parent_process() is None
        if failures >= min(self.max_attempts, _TRIES_OF_A_NEW_ADDRESS if mistyped else self.max_attempts):
            error.add_note(GIVEN_UP.format(failures))
            raise error
        if failures >= _QUIET_TRIES:
            _log.warning("%s: %s. Trying again (%d of %d).", redact(url), explain(error), failures, self.max_attempts)
        asked = min(getattr(error, "retry_after", 0.0), _LONGEST_ASKED_PAUSE)
        return asked + _jitter.uniform(0, min(_FIRST_PAUSE * 2 ** min(failures - 1, 16), _LONGEST_PAUSE))

    def call(self, request: Callable[[], Result], url: str) -> Result:
        failures = 0
        while True:
            stop_if_abandoned()
            try:
                result = request()
            except Exception as error:  # noqa: BLE001 - `pause` raises it
                failures += 1
                stop_if_abandoned()
                time.sleep(self.pause(error, failures, url))
            else:
                self.answered = True
                return result

    async def call_async(self, request: Callable[[], Awaitable[Result]], url: str) -> Result:
        failures = 0
        while True:
            try:
                result = await request()
            except Exception as error:  # noqa: BLE001 - `pause` raises it
                failures += 1
                await asyncio.sleep(self.pause(error, failures, url))
            else:
                self.answered = True
                return result
