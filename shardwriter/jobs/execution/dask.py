"""A job's shards as tasks on a Dask cluster. Each worker writes its shard and its receipt to the store itself."""

import multiprocessing
import pickle
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, NamedTuple

import cloudpickle
from loky import cpu_count

from shardwriter.common.extras import require_extra
from shardwriter.common.launchers import Place
from shardwriter.common.version import release
from shardwriter.errors import SpeechShardsError, UsageError, first_line
from shardwriter.jobs.execution.building import Assignment, Observer, build_shards
from shardwriter.jobs.execution.devices import named_devices
from shardwriter.jobs.execution.encoding import OnDevice
from shardwriter.jobs.execution.processes import Crew, choose_jobs
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.transaction.workspace import Workspace
from shardwriter.storage.urls import redact
from shardwriter.text.espeak import espeak_version

_RETRIES = 2
_TASKS_PER_THREAD = 2
_IDLE_SECONDS = 30

# The encoder's thread count and precision are settings of the whole process.
_one_shard_at_a_time = threading.Lock()


def require_dask(dask: Any) -> None:
    require_extra("dask", "--dask", "distributed")
    if not (isinstance(dask, str) and dask) and not hasattr(dask, "submit"):
        raise UsageError(f"--dask takes a scheduler's address, such as tcp://host:8786, not {dask!r}.")


class _CrewOrder(NamedTuple):
    """The user's `device` and `jobs`, for each worker to settle by its place among those of its host.

    The `encoder` stays pickled, since to unpickle a caller's codec is to load it.
    """

    run: str
    encoder: bytes
    device: str
    jobs: int | None


def build_on_cluster(job: Assignment, dask: Any, device: str, jobs: int | None, observe: Observer) -> None:
    (workspace, numbers, inputs, work, encoder), run = job, uuid.uuid4().hex
    order = _CrewOrder(run, cloudpickle.dumps(encoder.on(encoder.device) if encoder else None), device, jobs)
    # As bytes, since Dask would search a shard's thousands of inputs for tasks.
    shared = cloudpickle.dumps((workspace, work, order))
    calls = (
        (number, (shared, pickle.dumps((number, inputs.stamp(number), inputs.parcel(number))))) for number in numbers
    )
    with closing(_results(make_shard, calls, dask, run)) as results:
        for number, rejected in results:
            observe(inputs.count(number), rejected)


def map_on_cluster(function: Callable[[Any], Any], tasks: Iterable[Any], dask: Any) -> Iterator[Any]:
    """For work that needs no codec and leaves no receipt. The results come as they are finished."""
    calls = enumerate((cloudpickle.dumps((function, task)),) for task in tasks)
    with closing(_results(_call, calls, dask, uuid.uuid4().hex)) as results:
        yield from (result for _, result in results)


def _call(wanted: str, pickled: bytes) -> Any:
    _require_release(wanted)
    function, task = pickle.loads(pickled)
    return function(task)


def _require_release(wanted: str) -> None:
    from distributed import get_worker

    if wanted != release():
        raise UsageError(f"The worker {get_worker().address} has speechshards {release()}, not {wanted}. Install that.")


def _results(
    function: Callable[..., Any], waiting: Iterator[tuple[int, tuple[bytes, ...]]], dask: Any, run: str
) -> Generator[tuple[int, Any], None, None]:
    """`waiting` has each call's number and arguments, which the function gets after the release that it needs."""
    from distributed import CancelledError, KilledWorker, as_completed

    with _connected(dask) as client:
        finishing = as_completed(loop=client.loop)
        running: dict[Any, int] = {}

        def top_up() -> None:
            """Only a few wait at the scheduler, since each holds its inputs."""
            room = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1) - len(running)
            for number, arguments in islice(waiting, max(room, 0)):
                future = client.submit(function, release(), *arguments, key=f"shard-{run}-{number}", retries=_RETRIES)
                running[future] = number
                finishing.add(future)

        try:
            top_up()
            for future in finishing:
                yield running[future], future.result()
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


def make_shard(wanted: str, shared: bytes, own: bytes) -> list[str]:
    """On a worker. Gives the shard's rejects."""
    from distributed import get_worker

    _require_release(wanted)
    worker = get_worker()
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
            with _kept.crew(order, _place_on_host(worker)) as crew:
                build_shards(workspace, tasks, lambda _: stamp, work, crew, scratch, stop_if_unwanted)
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


def _place_on_host(worker: Any) -> Place:
    """Asked for each shard, since workers come and go."""
    from distributed.utils import sync

    host = worker.address.rpartition(":")[0]
    addresses = {worker.address, *sync(worker.loop, worker.scheduler.ncores)}
    beside = sorted(address for address in addresses if address.rpartition(":")[0] == host)
    return Place(beside.index(worker.address), len(beside))


class _KeptCrew:
    """A worker's processes and codec, which last from shard to shard. A job's client may die, so they end when idle."""

    def __init__(self) -> None:
        self._timer = threading.Timer(0, self._close_if_idle)
        self._forget()

    def _forget(self) -> None:
        self._run, self._crew, self._made_for = "", Crew(0, None), ("", 0)
        self._encoder: OnDevice | None = None

    @contextmanager
    def crew(self, order: _CrewOrder, place: Place) -> Iterator[Crew]:
        self._timer.cancel()
        if order.run != self._run:
            self._crew.close()
            self._forget()
            self._encoder, self._run = pickle.loads(order.encoder), order.run
        encoder, jobs = self._encoder, order.jobs or min(choose_jobs(None), max(cpu_count() // place.world_size, 1))
        if encoder and encoder.by_name:
            devices = named_devices(order.device)
            encoder = encoder.on(devices[place.rank % len(devices)])
        if (wanted := (encoder.device if encoder else "", jobs)) != self._made_for:
            self._crew.close()
            self._crew, self._made_for = Crew.of(jobs, encoder), wanted
        multiprocessing.current_process().daemon = False  # Or it could start no process. Ours end with it anyway.
        try:
            yield self._crew
        finally:
            self._timer = threading.Timer(_IDLE_SECONDS, self._close_if_idle)
            self._timer.daemon = True
            self._timer.start()

    def _close_if_idle(self) -> None:
        with _one_shard_at_a_time:
            if threading.current_thread() is self._timer:
                self._crew.close()
                self._forget()


_kept = _KeptCrew()
