"""Preparing samples in several processes, in order, with a bounded amount in flight."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import TYPE_CHECKING

from loky import ProcessPoolExecutor

from shardwriter.errors import SpeechShardsError
from shardwriter.jobs.prepare import Preparer, Result, Sample, Settings, encode_waiting
from shardwriter.jobs.spool import Item, Spool

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

# A chunk is one task, and on a CPU one call of the encoder. Its cuts depend only on the shard, never on the
# number of jobs, since other batch mates can flip a rare code.
_CHUNK_BYTES = 1_500_000
_CHUNK_ITEMS = 64
_SECONDS_PER_GPU_CALL = 2400
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

Chunk = tuple[int, list[Result]]

_preparer: Preparer | None = None


def useful_jobs(jobs: int, spool: Spool) -> int:
    """Starting a process costs more than a tiny corpus does."""
    return max(min(jobs, max(spool.count // _CHUNK_ITEMS, spool.size // _CHUNK_BYTES)), 1)


def prepare_all(items: Iterable[Item], settings: Settings, codec: "Codec | None", jobs: int) -> Generator[Chunk]:
    """Each chunk's shard number and results. Workers encode on a CPU; a GPU is used by this process alone."""
    on_gpu = codec is not None and codec.device.type != "cpu"
    chunks = _map(_chunks(items), settings, None if on_gpu else codec, jobs)
    try:
        yield from encode_here(chunks, codec) if codec is not None and on_gpu else chunks
    finally:
        chunks.close()


def encode_here(chunks: Iterable[Chunk], codec: "Codec") -> Iterator[Chunk]:
    """Join a shard's chunks into larger ones, which sort into fuller batches, and encode those."""
    held: list[Result] = []
    held_shard, seconds = 0, 0.0
    for shard, results in chunks:
        if held and (shard != held_shard or seconds >= _SECONDS_PER_GPU_CALL):
            encode_waiting(codec, held)
            yield held_shard, held
            held, seconds = [], 0.0
        held_shard = shard
        held += results
        seconds += sum(result.seconds for result in results if isinstance(result, Sample))
    encode_waiting(codec, held)
    yield held_shard, held


def _chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    chunk: list[Item] = []
    size = 0
    for item in items:
        if chunk and (item.shard != chunk[0].shard or size >= _CHUNK_BYTES or len(chunk) == _CHUNK_ITEMS):
            yield chunk
            chunk, size = [], 0
        chunk.append(item)
        size += item.size
    if chunk:
        yield chunk


def _map(chunks: Iterable[list[Item]], settings: Settings, codec: "Codec | None", jobs: int) -> Generator[Chunk]:
    if jobs == 1:
        preparer = Preparer(settings, codec)
        yield from ((chunk[0].shard, preparer(chunk)) for chunk in chunks)
        return
    # loky, unlike multiprocessing, neither forks nor runs the caller's script again, and it can send a lambda.
    pool = ProcessPoolExecutor(jobs, initializer=_start_worker, initargs=(settings, codec), env=_ONE_THREAD)
    pending: deque[tuple[list[Item], Future[list[Result]]]] = deque()
    try:
        for chunk in chunks:
            pending.append((chunk, pool.submit(_prepare_chunk, chunk)))
            if len(pending) > 3 * jobs:
                yield pending[0][0][0].shard, pending[0][1].result()
                pending.popleft()
        while pending:
            yield pending[0][0][0].shard, pending[0][1].result()
            pending.popleft()
    except BrokenExecutor as error:
        near = f" near {pending[0][0][0].utterance.source}" if pending else ""
        raise SpeechShardsError(
            f"A worker process died{near}, perhaps for lack of memory. Run again with fewer --jobs."
        ) from error
    finally:
        pool.shutdown(kill_workers=bool(pending))


def _start_worker(settings: Settings, codec: "Codec | None") -> None:
    global _preparer
    _preparer = Preparer(settings, codec)


def _prepare_chunk(chunk: list[Item]) -> list[Result]:
    assert _preparer is not None
    return _preparer(chunk)
