"""Which share of the data this process reads."""

import os
from collections.abc import Sequence
from typing import Any

import torch.distributed

from shardwriter.common.launchers import Place, distributed_place, launched_tasks
from shardwriter.errors import UsageError

# A ProcessGroup or a DeviceMesh of one dimension, or several of them that together span the ranks that share the data.
Group = Any


class Ranks:
    """Settles the place when it is first needed, since many programs build a loader before `init_process_group`."""

    def __init__(self, rank: int | None = None, world_size: int | None = None, group: Group | None = None) -> None:
        if group is not None and (rank, world_size) != (None, None):
            raise UsageError("Give group=, or rank= and world_size=, but not both.")
        self._rank, self._world_size, self._grouped = rank, world_size, group is not None
        self._settled = None if group is None else _place_in(group)
        self._joined = distributed_place()
        self._followed = False
        if rank is not None and world_size is not None:
            self._settled = self._find()

    def __getstate__(self) -> dict[str, Any]:
        """A worker that isn't forked is no member of the process group."""
        return vars(self) | {"_joined": distributed_place() or self._joined}

    @property
    def is_given(self) -> bool:
        return self._grouped or (self._rank, self._world_size) != (None, None)

    @property
    def place(self) -> Place:
        if self._settled is None:
            self._settled = self._find()
        return self._settled

    def follow(self, place: Place, trainer: str) -> bool:
        """Take a trainer's word on who shares the data, unless the user has named a group. True if that is news."""
        if self._grouped or (place.world_size == 1 and distributed_place() is None):
            return False
        if self._rank not in (None, place.rank) or self._world_size not in (None, place.world_size):
            raise UsageError(
                f"This loader was given rank={self._rank} and world_size={self._world_size}, but {trainer} makes this "
                f"process {place}. Leave them out, or name the ranks that share the data with group=."
            )
        if self._settled not in (None, place, distributed_place()):
            raise UsageError(
                f"This loader was first used as {self._settled}, but {trainer} makes this process {place}. Don't ask "
                "for its length, rank or batches before the trainer has started its processes."
            )
        has_changed = place != self._settled
        self._settled, self._followed = place, True
        return has_changed

    def checked(self) -> Place:
        """The place, for an iteration that is about to start."""
        place, joined = self.place, distributed_place()
        if joined is None or self._grouped or self._followed or place == joined:
            return place
        if place.world_size == joined.world_size and self._rank is not None:
            raise UsageError(
                f"This loader was given rank={place.rank}, but torch.distributed says that this process is {joined}, "
                "so two ranks could get the same samples. Leave rank= and world_size= out."
            )
        if self._world_size == 1 or None not in (self._rank, self._world_size):
            return place
        raise UsageError(
            f"This loader was first used as {place}, but torch.distributed now says {joined}. Call "
            "init_process_group before you ask for its length, rank or batches, or give it rank= and world_size=."
        )

    def _find(self) -> Place:
        rank, world_size = self._rank, self._world_size
        if rank is None and world_size == 1:
            rank = 0
        if rank is None or world_size is None:
            found = distributed_place() or self._joined or _launched_place()
            if rank is None and world_size not in (None, found.world_size):
                raise UsageError(
                    f"world_size={world_size}, but this job has {found.world_size} ranks. Give rank= as well."
                )
            rank, world_size = found.rank if rank is None else rank, found.world_size
        if not 0 <= rank < world_size:
            raise UsageError(f"rank={rank} is not one of world_size={world_size} ranks, which count from 0.")
        return Place(rank, world_size)


def _launched_place() -> Place:
    """RANK and WORLD_SIZE mean one training run. Several tasks of srun or mpirun may as well be a sweep."""
    if "WORLD_SIZE" not in os.environ:
        for task in launched_tasks():
            raise UsageError(
                f"{task.launcher} has started several tasks ({task.evidence}), and nothing says which of them share "
                "the data. Call init_process_group before the loader is used, or give it rank= and world_size=. "
                "If each task trains a model of its own, give world_size=1."
            )
        return Place(0, 1)
    try:
        world_size = int(os.environ["WORLD_SIZE"])
        return Place(int(os.environ.get("RANK", "0" if world_size == 1 else "")), world_size)
    except ValueError:
        raise UsageError(
            "WORLD_SIZE is set, but it and RANK aren't both numbers. "
            "Call init_process_group before the loader is used, or give it rank= and world_size=."
        ) from None


def _place_in(group: Group) -> Place:
    """Several groups count like the digits of a number, so the ranks of a mesh's dimensions are all different."""
    groups = [_process_group(one) for one in (group if isinstance(group, Sequence) and group else [group])]
    members = [set(torch.distributed.get_process_group_ranks(one)) for one in groups]
    if sum(map(len, members)) - len(set.union(*members)) != len(members) - 1:
        raise UsageError("The groups in group= overlap. Give each dimension of the mesh that shares the data once.")
    rank, world_size = 0, 1
    for one in groups:
        rank, world_size = rank * one.size() + one.rank(), world_size * one.size()
    return Place(rank, world_size)


def _process_group(group: Group) -> "torch.distributed.ProcessGroup":
    from torch.distributed.device_mesh import DeviceMesh

    if isinstance(group, DeviceMesh):
        if group.ndim != 1:
            raise UsageError(
                f"group= is a mesh of {group.ndim} dimensions, {group.mesh_dim_names or 'without names'}. Give those "
                'along which the data is shared, as in mesh["dp"] or (mesh["replicate"], mesh["shard"]).'
            )
        return group.get_group()
    if not isinstance(group, torch.distributed.ProcessGroup):
        raise UsageError(
            "group= takes a process group that this rank is a member of, or a mesh's dimension such as "
            f'mesh["dp"], not {group!r}.'
        )
    return group
