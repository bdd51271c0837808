"""Running a function on real ranks, each a process of its own."""

import multiprocessing
import os
import pickle
import tempfile
import traceback
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import torch.distributed

from tests.support.commands import free_port
from tests.support.forks import start_process

_SECONDS = 300


def torchrun(rank, size):
    return {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}


def spawn(rank, size):
    return {}


def srun(rank, size):
    counts = dict.fromkeys(("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"), size)
    return {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": rank, "SLURM_LOCALID": rank} | counts


def mpirun(rank, size):
    return {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_LOCAL_RANK": rank, "OMPI_COMM_WORLD_SIZE": size}


def join():
    """`init_process_group`, whatever the launcher."""
    rank, size = map(int, os.environ["TEST_PLACE"].split())
    torch.distributed.init_process_group("gloo", rank=rank, world_size=size, timeout=timedelta(seconds=_SECONDS))
    return rank


def on_ranks(size, function, *arguments, launcher=torchrun, killed=False):
    """Each rank's result. With `killed`, the ranks are expected to end by a signal and give none."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(rank)) for rank in range(size)]
        processes = [
            start_process(
                _rank, shared | launcher(rank, size) | {"TEST_PLACE": f"{rank} {size}"}, file, function, arguments
            )
            for rank, file in enumerate(files)
        ]
        try:
            while running := [process.sentinel for process in processes if process.exitcode is None]:
                assert wait(running, _SECONDS), "the ranks hang"
                if any(process.exitcode for process in processes):
                    break
            codes = [process.exitcode for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.join()
        if killed:
            assert -9 in codes, codes
            return None
        assert codes == [0] * size, "\n".join(file.read_text() for file in Path(folder).glob("*.error")) or codes
        return [pickle.loads(file.read_bytes()) for file in files]


def _rank(variables, file, function, arguments):
    os.environ.update({name: str(value) for name, value in variables.items()})
    multiprocessing.set_start_method("fork", force=True)  # For the rank's own workers, as under a real launcher.
    multiprocessing.set_forkserver_preload(["stream.dataset"])
    try:
        file.write_bytes(pickle.dumps(function(*arguments)))
    except BaseException:
        file.with_suffix(".error").write_text(traceback.format_exc())
        raise
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
