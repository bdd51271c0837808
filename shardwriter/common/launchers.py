"""What the program that started this process says about its place among others."""

import os
import re
import sys
from typing import NamedTuple

# Each launcher's variables for a task's number, the count of tasks, and the task's number on its node.
_VARIABLES = (
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("mpirun", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("mpiexec", "PALS_RANKID", "PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"),
    ("mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
_COUNTS_ON_NODE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE", "MPI_LOCALNRANKS")


class Place(NamedTuple):
    rank: int
    world_size: int

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.world_size}"


class Task(NamedTuple):
    """One of several that a launcher started. They may be the ranks of one training run, or runs of their own."""

    launcher: str
    evidence: str
    world_size: int
    local_rank: int | None


def distributed_place() -> Place | None:
    """None until `init_process_group` has been called."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_rank(), distributed.get_world_size())
    return None


def launched_tasks() -> list[Task]:
    """Empty for a process that is alone. One launcher can start another, so several may show."""
    tasks = []
    for launcher, number, count, local in _VARIABLES:
        if launcher == "srun" and count not in os.environ and ("SLURM_STEP_ID" in os.environ or _number(number)):
            count = "SLURM_NTASKS"  # Outside a step, as in a batch script, it is only what the job may start.
        # A shell that srun opened with --pty runs in its first task alone.
        in_shell = "SLURM_PTY_PORT" in os.environ and launcher == "srun"
        if _number(number) or ((_number(count) or 0) > 1 and not in_shell):
            evidence = " and ".join(f"{name}={os.environ[name]}" for name in (number, count) if name in os.environ)
            tasks.append(Task(launcher, evidence, _number(count) or 0, _number(local)))
    return tasks


def local_rank() -> int:
    """This process's number on its node. Without a launcher's word it is the rank, to be taken modulo the GPUs."""
    if (given := _number("LOCAL_RANK")) is not None:
        return given
    place = distributed_place()
    for task in launched_tasks():
        # A task that has spawned several ranks gives them all its own number.
        if task.local_rank is not None and (place is None or task.world_size == place.world_size):
            return task.local_rank
    return place.rank if place else 0


def place_on_node() -> Place | None:
    """Among the tasks on this node, or None without a launcher. Where it doesn't count those, all may be here."""
    place, tasks = distributed_place(), launched_tasks()
    if _number("LOCAL_RANK") is not None:
        count = _number("LOCAL_WORLD_SIZE") or _number("WORLD_SIZE")
    elif place and all(task.world_size != place.world_size for task in tasks):
        count = place.world_size
    elif tasks:
        count = _tasks_on_node(tasks[0].launcher) or tasks[0].world_size
    else:
        return None
    return Place(local_rank(), count or sys.maxsize)


def _tasks_on_node(launcher: str) -> int | None:
    if launcher != "srun":
        return next(filter(None, map(_number, _COUNTS_ON_NODE)), None)
    # Such as 2(x3),1, for three nodes with two tasks and a fourth with one.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts, node = [int(count) for count, nodes in groups for _ in range(int(nodes or 1))], _number("SLURM_NODEID")
    return counts[node] if node is not None and node < len(counts) else None


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None
