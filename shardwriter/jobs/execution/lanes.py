"""Making shards on several GPUs. Each has a lane: a process that writes whole shards, with a crew of its own.

No one process could write and hash the audio of eight GPUs, so the job's own only hands out the shards.
"""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from shardwriter.common.pool import WorkerDied
from shardwriter.common.signals import Stopped
from shardwriter.errors import SpeechShardsError
from shardwriter.jobs.execution.building import Assignment, Observer, ShardWork, build_shards
from shardwriter.jobs.execution.encoding import OnDevice
from shardwriter.jobs.execution.processes import Crew, device_failure, start_pool
from shardwriter.jobs.transaction.workspace import RaceError, Workspace


class _Order(NamedTuple):
    number: int
    stamp: str
    tasks: list[Any]


# For each chunk that was written, its count of results and its rejects.
_Progress = list[tuple[int, list[str]]]


class OutOfReach(SpeechShardsError):
    """Other processes don't find the job, as in a store that a script has registered. No shard was begun."""


def build_in_lanes(job: Assignment, encoders: Sequence[OnDevice], jobs: int, scratch: Path, observe: Observer) -> None:
    """A lane gets another shard when it asks, so a slow GPU takes fewer."""
    workspace, numbers, inputs, work, _ = job
    orders = (_Order(number, inputs.stamp(number), list(inputs.tasks(number))) for number in numbers)
    with ExitStack() as stack:
        lanes = {}
        for place, encoder in enumerate(encoders):
            lane = _Lane(workspace, work, len(range(place, jobs, len(encoders))), encoder, scratch)
            lanes[encoder.device] = stack.enter_context(closing(start_pool(lane, 1, 1)))
        try:
            for device, start in [(device, pool.submit(None)) for device, pool in lanes.items()]:
                _answer(start, device)
            busy: dict[Future[_Progress], tuple[str, bool]] = {}
            asking, upcoming = list(lanes), next(orders, None)
            while asking or busy:
                for device in asking:
                    busy[lanes[device].submit(upcoming)] = device, upcoming is None
                    upcoming = next(orders, None)
                asking = []
                for future in wait(busy, return_when=FIRST_COMPLETED).done:
                    device, is_last = busy.pop(future)
                    for count, rejected in _answer(future, device):
                        observe(count, rejected)
                    asking += [] if is_last else [device]
        finally:
            for pool in lanes.values():
                pool.terminate()
            for pool in lanes.values():
                pool.join()


def _answer(future: Future[_Progress], device: str) -> _Progress:
    try:
        return future.result()
    except WorkerDied as error:
        raise device_failure(device, error) from error


class _Lane:
    """Takes None, then shards' orders, and None again. It answers when it wants more, so its crew never runs dry."""

    def __init__(self, workspace: Workspace, work: ShardWork, workers: int, encoder: OnDevice, scratch: Path) -> None:
        self._workspace, self._work, self._scratch = workspace, work, scratch
        self._crew, self._has_started = Crew(workers, encoder), False

    def __call__(self, order: _Order | None) -> _Progress:
        if not self._has_started:
            self._start()
            return []
        self._orders.put(order)
        if isinstance(answer := self._answers.get(), BaseException):
            raise answer
        return answer

    def _start(self) -> None:
        try:
            self._workspace.require_claim()
        except RaceError:
            raise OutOfReach("It isn't there for them.") from None
        except SpeechShardsError as error:
            raise OutOfReach(str(error)) from None
        self._orders: SimpleQueue[_Order | None] = SimpleQueue()
        self._answers: SimpleQueue[_Progress | BaseException] = SimpleQueue()
        self._has_started, self._is_stopped = True, False
        self._builder = threading.Thread(target=self._build, daemon=True)
        self._builder.start()
        signal.signal(signal.SIGTERM, self._stop)

    def _build(self) -> None:
        stamps: dict[int, str] = {}
        progress: _Progress = []

        def answer() -> None:
            self._answers.put(progress.copy())
            progress.clear()

        def tasks() -> Iterator[Any]:
            while order := self._orders.get():
                stamps[order.number] = order.stamp
                yield from order.tasks
                answer()
            raise_if_stopped()

        def observe(count: int, rejected: list[str]) -> None:
            raise_if_stopped()
            progress.append((count, rejected))

        def raise_if_stopped() -> None:
            if self._is_stopped:
                raise Stopped(signal.SIGTERM)

        try:
            with closing(self._crew):
                build_shards(self._workspace, tasks(), stamps.pop, self._work, self._crew, self._scratch, observe)
            answer()
        except Exception as error:  # noqa: BLE001 - raised in the job's own process
            self._answers.put(error)
        except Stopped:
            pass

    def _stop(self, number: int, _: object) -> None:
        """An upload that is under way is finished, since a store would keep its pieces."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._is_stopped = True
        self._orders.put(None)
        self._crew.close()
        self._builder.join()
        os._exit(128 + number)
