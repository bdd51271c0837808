"""Which of a node's devices one command takes."""

import os
import warnings

from shardwriter.common.launchers import place_on_node
from shardwriter.jobs.transaction.part import Part


def named_devices(names: str) -> list[str]:
    from shardwriter.codecs.device import resolve_devices  # Packing without a codec needs no torch.

    return [str(device) for device in resolve_devices(names)]


def choose_devices(names: str, part: Part) -> list[str]:
    """Unless the user has named them, the commands on a node share its GPUs out."""
    seen, place = named_devices(names), place_on_node()
    if names not in (None, "auto", "cuda") or os.environ.get("SLURM_GPUS_PER_TASK") == str(len(seen)):
        return seen
    if place:
        return _share(seen, *place)
    if _was_given_its_gpus():
        return seen
    if (own := _share(seen, *part)) != seen:
        warnings.warn(
            f"Part {part} takes {', '.join(own)} of {len(seen)} GPUs, in case other parts run on this machine. "
            "If none does, give --device all.",
            stacklevel=1,
        )
    return own


def _share(devices: list[str], number: int, count: int) -> list[str]:
    return devices[number % min(len(devices), count) :: count]


def _was_given_its_gpus() -> bool:
    """As a pod of an Indexed Job is, and a task of a SLURM array that asked for some."""
    return "JOB_COMPLETION_INDEX" in os.environ or {"SLURM_ARRAY_TASK_ID", "SLURM_JOB_GPUS"} <= os.environ.keys()
