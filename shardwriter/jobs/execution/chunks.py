"""The pieces in which a job's tasks go to workers and to a GPU, and what a worker does with one."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import cloudpickle
import numpy as np

from shardwriter.common import shared
from shardwriter.common.messages import pickled, unpickled
from shardwriter.jobs.execution.encoding import Encodable, Heard, Joined, OnDevice, join_waves

# A chunk is what a worker is sent, and on a CPU one call of the encoder. Its cuts, and those of a GPU's calls, depend
# only on the shard, never on the number of jobs or devices, since other batch mates can flip a rare code.
_CHUNK_BYTES = 1_500_000
_CHUNK_TASKS = 64
_SECONDS_PER_GPU_CALL = 2400


class Task(Protocol):
    @property
    def shard(self) -> int: ...
    @property
    def size(self) -> int: ...


class Steps(NamedTuple):
    """As in `ShardWork`."""

    prepare: Callable[[list[Any]], list[Any]]
    complete: Callable[[Any], Any]
    with_result: Callable[[Any, Any], Any] = lambda result, _: result


class WaitingChunk(NamedTuple):
    """One that waits for a GPU. The `waves` are those of the results at `places`.

    The `results` stay pickled in shared memory meanwhile, which spares their audio the way through a socket.
    """

    shard: int
    results: list[shared.Bytes]
    places: list[int]
    waves: Joined

    def without_waves(self) -> "WaitingChunk":
        """So that their memory is free again as soon as the GPU has answered."""
        return self._replace(waves=Joined((), []))

    def finished(self, steps: Steps, heard: Joined | Heard) -> tuple[int, list[Any]]:
        return self.shard, _with_result(steps, unpickled([part.data for part in self.results]), self.places, heard)


def _with_result(steps: Steps, results: list[Any], places: list[int], heard: Joined | Heard) -> list[Any]:
    for place, own in zip(places, heard.split(), strict=True):
        results[place] = steps.with_result(results[place], own)
    return results


class ChunkWorker:
    """Its first request is the pickled `Steps`, and so is any at which they change."""

    def __init__(self, encoder: OnDevice | None, leaves_waves: bool) -> None:
        self._encoder, self._leaves_waves = encoder, leaves_waves

    def __call__(self, request: bytes | list[Task]) -> Any:
        if not isinstance(request, bytes):
            return self.do(self._steps, request)
        self._steps: Steps = cloudpickle.loads(request)
        return None

    def do(self, steps: Steps, tasks: list[Task]) -> WaitingChunk | tuple[int, list[Any]]:
        drafts = steps.prepare(tasks)
        if not (self._encoder or self._leaves_waves):
            return tasks[0].shard, list(map(steps.complete, drafts))
        taken = (draft.take_wave() if isinstance(draft, Encodable) else None for draft in drafts)
        waves = {place: wave for place, wave in enumerate(taken) if wave is not None}
        results, joined = list(map(steps.complete, drafts)), join_waves(list(waves.values()))
        if self._encoder:
            return tasks[0].shard, _with_result(steps, results, list(waves), *self._encoder([joined]))
        return WaitingChunk(
            tasks[0].shard, [np.frombuffer(part, np.uint8) for part in pickled(results)], list(waves), joined
        )


def cut_chunks(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    chunk: list[Task] = []
    size = 0
    for task in tasks:
        if chunk and (task.shard != chunk[0].shard or size >= _CHUNK_BYTES or len(chunk) == _CHUNK_TASKS):
            yield chunk
            chunk, size = [], 0
        chunk.append(task)
        size += task.size
    if chunk:
        yield chunk


def gather_calls(chunks: Iterable[WaitingChunk], sample_rate: int) -> Iterator[list[WaitingChunk]]:
    """A shard's chunks in groups, which sort into fuller batches. While one is gathered, empty ones come."""
    held: list[WaitingChunk] = []
    for chunk in chunks:
        if held and chunk.shard != held[0].shard:
            yield held
            held = []
        held.append(chunk)
        if sum(len(one.waves.values) for one in held) >= _SECONDS_PER_GPU_CALL * sample_rate:
            yield held
            held = []
        else:
            yield []
    yield held
