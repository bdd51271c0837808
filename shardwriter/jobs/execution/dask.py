"""A job's shards as tasks on a Dask cluster. Each worker writes its shard and its receipt to the store itself."""

import pickle
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

from shardwriter.common.extras import require_extra
from shardwriter.common.version import release
from shardwriter.errors import CodecError, SpeechShardsError, UsageError, first_line
from shardwriter.format.manifest import CodecInfo
from shardwriter.jobs.execution.building import Assignment, Observer, build_shards
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.urls import redact
from shardwriter.text.espeak import espeak_version

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

_RETRIES = 2
_TASKS_PER_THREAD = 2

# The encoder's thread count and precision are settings of the whole process.
_one_shard_at_a_time = threading.Lock()


def require_dask(dask: Any, jobs: int | None) -> None:
    require_extra("dask", "--dask", "distributed")
    if not (isinstance(dask, str) and dask) and not hasattr(dask, "submit"):
        raise UsageError(f"--dask takes a scheduler's address, such as tcp://host:8786, not {dask!r}.")
    if jobs is not None:
        raise UsageError("With --dask, the cluster's workers do the work. Leave out --jobs.")


@dataclass(frozen=True)
class _CodecOrder:
    """`slots` numbers the workers of each host, so that they spread over its GPUs."""

    info: CodecInfo
    device: str
    pickled: bytes | None
    slots: dict[str, int] = field(compare=False)


def build_on_cluster(job: Assignment, dask: Any, device: str, observe: Observer) -> None:
    import cloudpickle
    from distributed import CancelledError, KilledWorker, as_completed

    workspace, numbers, inputs, work, encoder = job
    with _connected(dask) as client:
        order = None
        if encoder:
            pickled = None if encoder.by_name else cloudpickle.dumps(encoder.codec)
            order = _CodecOrder(encoder.codec.info, device, pickled, _slots(client))
        # As bytes, since Dask would search a shard's thousands of inputs for tasks.
        shared, run = cloudpickle.dumps((workspace, work, order)), uuid.uuid4().hex
        waiting, finishing = iter(numbers), as_completed(loop=client.loop)
        running: dict[Any, int] = {}

        def top_up() -> None:
            """Only a few wait at the scheduler, since each holds its inputs."""
            room = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1) - len(running)
            for number in islice(waiting, max(room, 0)):
                own = pickle.dumps((number, inputs.stamp(number), inputs.parcel(number)))
                future = client.submit(
                    make_shard, release(), shared, own, key=f"shard-{run}-{number}", retries=_RETRIES
                )
                running[future] = number
                finishing.add(future)

        try:
            top_up()
            for future in finishing:
                observe(inputs.count(running[future]), future.result())
                del running[future]
                top_up()
        except KilledWorker as error:
            raise SpeechShardsError(
                "Dask workers died again and again on one shard, perhaps for lack of memory. Give them more, and run "
                "the same command again."
            ) from error
        except (CancelledError, OSError) as error:
            raise SpeechShardsError(
                f"The Dask cluster dropped the job: {first_line(error)}. Run the same command again to go on."
            ) from error
        finally:
            for future in running:
                future.release()


@contextmanager
def _connected(dask: Any) -> Iterator[Any]:
    from distributed import Client

    if not isinstance(dask, str):
        yield dask
        return
    try:
        client = Client(dask, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SpeechShardsError(
            f"Can't reach a Dask scheduler at {redact(dask)}: {first_line(error)}. Check the address."
        ) from error
    with client:
        yield client


def _slots(client: Any) -> dict[str, int]:
    hosts = groupby(sorted(client.nthreads()), lambda address: address.rpartition(":")[0])
    return {address: slot for _, addresses in hosts for slot, address in enumerate(addresses)}


def make_shard(wanted: str, shared: bytes, own: bytes) -> list[str]:
    """On a worker. Gives the shard's rejects."""
    from distributed import get_worker

    worker = get_worker()
    if wanted != release():
        raise UsageError(f"The worker {worker.address} has speechshards {release()}, not {wanted}. Install that.")
    workspace, work, order = pickle.loads(shared)
    number, stamp, parcel = pickle.loads(own)
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_unwanted(*_: object) -> None:
        """Dask can't interrupt a task, even when its client has been killed."""
        if task.state == "cancelled":
            raise SpeechShardsError("The job was stopped.")

    with _one_shard_at_a_time, scratch_folder() as scratch:
        stop_if_unwanted()
        _require_same_setting(worker.address, workspace)
        if not ((receipt := workspace.receipt(number)) and receipt.stamp == stamp):
            work, tasks = work.on_another_machine(parcel, scratch)
            codec = order and _load(order, worker.address)
            build_shards(workspace, tasks, lambda _: stamp, work, codec, 1, scratch, stop_if_unwanted)
        (receipt,) = workspace.receipts([number])
    return list(receipt.rejected)


def _require_same_setting(worker: str, workspace: Workspace) -> None:
    if not workspace.holds_claim():
        raise SpeechShardsError(
            f"The worker {worker} doesn't find this job at {workspace.store}. Use a store that all workers reach."
        )
    wanted = workspace.job.identity.get("espeak")
    if wanted and wanted != espeak_version():
        raise SpeechShardsError(f"The worker {worker} has {espeak_version()}, and this job {wanted}. Install the same.")


@lru_cache(1)
def _load(order: _CodecOrder, worker: str) -> "Codec":
    import torch

    from shardwriter.codecs.load import load_codec

    device = order.device
    if device in ("auto", "cuda") and torch.cuda.is_available():
        # A worker that has joined since the job began goes by its port.
        device = f"cuda:{order.slots.get(worker, sum(worker.encode())) % torch.cuda.device_count()}"
    codec: Codec = (
        pickle.loads(order.pickled)
        if order.pickled
        else load_codec(order.info.source or "", order.info.codebooks, device, order.info.precision or "float32")
    )
    if not codec.info.same_codes(order.info):
        raise CodecError(
            f"The worker {worker} has {codec.info.describe()}, and this job {order.info.describe()}. "
            "Give all workers the same weights."
        )
    return codec
