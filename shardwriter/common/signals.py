"""Stopping a job on SIGTERM or Ctrl-C, in a way that leaves it ready to resume."""

import signal
from types import FrameType

_received: list[int] = []


class Stopped(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.status = 128 + number


def stop_on_signals() -> None:
    """Without a handler, the first process of a container would ignore SIGTERM."""
    signal.signal(signal.SIGTERM, _handle)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle)


def _handle(number: int, _: FrameType | None) -> None:
    _received.append(number)
    raise Stopped(number)


def raise_if_stopped() -> None:
    """An exception raised in a C library's callback is lost, and the audio being read may then look damaged."""
    if _received:
        raise Stopped(_received[0])
