"""One rank's batches as a tar, made only a little ahead of what its client has read."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice

import msgspec

from shardwriter.storage.abandon import RequestPool
from stream.pipeline.failures import FailureBudget
from stream.pipeline.feed import Feed
from stream.pipeline.task_size import TaskSize
from stream.plan.position import Position
from stream.remote import wire
from stream.run.state import save_state
from stream.server.epochs import Epoch
from stream.server.refusals import report
from stream.server.service import Service
from stream.server.worker import Packed

_TASK_BATCHES, _TASK_SECONDS = 16, 0.03
# The bytes of one task of each stream, which they share out down to the least.
_ALL_TASKS_BYTES, _LEAST_TASK_BYTES = 16_000_000, 2_000_000
# A chunk is copied several times on its way out, so it should stay in the processor's cache.
_CHUNK_BYTES = 1 << 18
# Tasks that a stream has in hand: more while there are workers to spare.
_FEWEST_TASKS, _MOST_TASKS = 2, 8

_Made = list[tuple[Packed | BaseException, Position]]


class BatchStream:
    """Nothing is asked of the pool until the client has taken what is ready, so a stalled one holds no worker."""

    def __init__(self, service: Service, epoch: Epoch, rank: int, start: int, narrow: bool) -> None:
        self._service, self._epoch, self._rank, self._narrow = service, epoch, rank, narrow
        self._step, self._padding = start, b""
        self._task_size = TaskSize(_TASK_BATCHES, _TASK_SECONDS)
        self._failures = FailureBudget(epoch.run.options.max_failures)

    async def chunks(self) -> AsyncGenerator[bytes]:
        async with aclosing(self._made()) as tasks:
            async for made in tasks:
                sound, failure = self._sound_part(made)
                made.clear()
                while sound:
                    yield self._next_chunk(sound)
                    await asyncio.sleep(0)  # For the other streams, and to hear of a client that has left.
                if failure:
                    raise failure
        yield self._padding + wire.END

    def last_words(self, error: BaseException) -> bytes:
        message = report(error, f"step {self._step} of rank {self._rank} in epoch {self._epoch.origin.epoch}")
        return self._padding + wire.pack_failure(wire.sample_key(self._step), type(error).__name__, message)

    def _sound_part(self, made: _Made) -> tuple[deque[tuple[Packed, Position]], BaseException | None]:
        """The batches up to the first failure, and that failure."""
        sound: deque[tuple[Packed, Position]] = deque()
        tally: Counter[str] = Counter()
        failure = None
        try:
            for result, after in made:
                if isinstance(result, BaseException):
                    raise result
                self._failures.count({"epoch": self._epoch.origin.epoch, "skipped": result.skipped})
                sound.append((result, after))
                tally.update(result.tally)
        except Exception as error:  # noqa: BLE001 - raised once the batches before it have been sent
            failure = error
        self._service.metrics.count(tally)
        share = max(_ALL_TASKS_BYTES // max(self._service.streams.taken, 1), _LEAST_TASK_BYTES)
        self._task_size.adapt(tally, sum(len(packed.members) for packed, _ in sound), share)
        return sound, failure

    def _next_chunk(self, sound: deque[tuple[Packed, Position]]) -> bytes:
        parts: list[bytes | memoryview] = []
        while sound and sum(map(len, parts)) < _CHUNK_BYTES:
            parts += self._sample(*sound.popleft())
        return b"".join(parts)

    def _sample(self, packed: Packed, after: Position) -> list[bytes | memoryview]:
        epoch = self._epoch
        identity = epoch.identity if after.epoch == epoch.origin.epoch else self._service.description.identity
        place = msgspec.json.encode({wire.STEPS: epoch.steps, wire.STATE: save_state(identity, after)})
        member, padding = wire.pack_json(wire.sample_key(self._step), b"%b,%b" % (packed.facts[:-1], place[1:]))
        parts: list[bytes | memoryview] = [self._padding, packed.members.data, member]
        self._step, self._padding = self._step + 1, padding
        return parts

    async def _made(self) -> AsyncGenerator[_Made]:
        service, epoch, loop = self._service, self._epoch, asyncio.get_running_loop()
        windows = epoch.windows(self._step, self._rank)
        feed = Feed(epoch.run, windows, service.room(), lambda: _MOST_TASKS * _TASK_BATCHES, Counter())
        # The feed waits for plans and downloads. One thread keeps its jobs in order.
        jobs, thread = iter(feed), RequestPool(1, "speechshards-feed")

        async def make(count: int) -> _Made:
            try:
                taken = await loop.run_in_executor(thread, list, islice(jobs, count))
                results = await service.pool.make([job for job, _ in taken], self._narrow)
                return [(result, after) for result, (_, after) in zip(results, taken, strict=False)]
            except Exception as error:  # noqa: BLE001 - raised once the batches before it have been sent
                return [(error, epoch.origin)]

        tasks: deque[asyncio.Task[_Made]] = deque()
        left = epoch.steps - self._step
        try:
            while left or tasks:
                depth = min(max(2 * service.pool.size // service.streams.taken, _FEWEST_TASKS), _MOST_TASKS)
                while left and len(tasks) < depth:
                    count = min(self._task_size.batches, left)
                    tasks.append(loop.create_task(make(count)))
                    left -= count
                began = time.monotonic()
                made = await tasks.popleft()
                service.metrics.waited.inc(time.monotonic() - began)
                yield made
        finally:
            for task in tasks:
                task.cancel()
            # The feed's own thread may be waiting for a store that is down, and closing is what frees it.
            thread.abandon()
            loop.run_in_executor(None, feed.close)
