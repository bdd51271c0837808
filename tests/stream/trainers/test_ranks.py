"""Which ranks share the data, under each launcher and on a mesh."""

import logging
from unittest import mock

import pytest
import torch
import torch.distributed as distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import stream
from shardwriter.codecs.device import resolve_device
from shardwriter.errors import UsageError
from tests.support.batches import ids, loader, ranks
from tests.support.launch import join, mpirun, on_ranks, spawn, srun, torchrun

EVERY_ID = sorted(f"u{n}" for n in range(120))
BUDGET = {"batch_size": 8}


def shares(data, world_size):
    return [ids(one) for one in ranks(data, None, world_size, **BUDGET)]


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def built_before_joining(data):
    early, dataset = loader(data, **BUDGET), stream.Dataset(data, **BUDGET)
    early.load_state_dict(early.state_dict())
    early.set_epoch(0)
    join()
    return ids(early), ids(DataLoader(dataset, batch_size=None, num_workers=2))


@pytest.mark.parametrize("launcher", [torchrun, spawn, srun, mpirun])
def test_a_loader_built_before_the_process_group_gets_its_own_share(small, launcher):
    from_loaders, from_datasets = zip(*on_ranks(2, built_before_joining, small, launcher=launcher), strict=True)
    assert sorted(from_loaders[0] + from_loaders[1]) == EVERY_ID
    assert list(from_loaders) == list(from_datasets) == shares(small, 2)


def handed_down(batches):
    join()
    return ids(batches)


def test_a_loader_built_in_the_parent_gets_each_childs_share(small):
    assert on_ranks(2, handed_down, loader(small, **BUDGET), launcher=spawn) == shares(small, 2)


def in_spawned_workers(data):
    dataset = stream.Dataset(data, **BUDGET)
    join()
    return ids(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="forkserver"))


@pytest.mark.soak
def test_a_worker_outside_the_process_group_knows_its_rank(small):
    assert on_ranks(2, in_spawned_workers, small, launcher=spawn) == shares(small, 2)


def used_before_joining(data):
    early, dataset, misnumbered = loader(data), stream.Dataset(data), loader(data, rank=0, world_size=2)
    assert len(early) == len(dataset) > 0
    rank = join()
    for batches in (early, dataset):
        with pytest.raises(UsageError, match=f"first used as rank 0 of 1.*rank {rank} of 2.*init_process_group"):
            next(iter(batches))
    if rank:
        with pytest.raises(UsageError, match=r"given rank=0.*rank 1 of 2"):
            next(iter(misnumbered))
    return ids(loader(data, world_size=1))


def test_ranks_that_disagree_with_the_process_group_are_refused(small):
    assert [sorted(own) for own in on_ranks(2, used_before_joining, small, launcher=spawn)] == [EVERY_ID] * 2


def never_joining(data, name):
    for use in (len, list, lambda batches: batches.rank):
        for batches in (loader(data), stream.Dataset(data)):
            with pytest.raises(UsageError, match=f"{name} has started several tasks.*init_process_group.*world_size=1"):
                use(batches)
    return ids(loader(data, world_size=1))


@pytest.mark.parametrize("launcher", [srun, mpirun])
def test_several_tasks_without_a_process_group_are_never_guessed_at(small, launcher):
    seen = on_ranks(2, never_joining, small, launcher.__name__, launcher=launcher)
    assert [sorted(own) for own in seen] == [EVERY_ID] * 2


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": 1, "SLURM_NTASKS": 2},
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 2, "SLURM_STEP_ID": 0},
        {"PMI_RANK": 0, "PMI_SIZE": 2},
        {"MV2_COMM_WORLD_RANK": 0, "MV2_COMM_WORLD_SIZE": 2},
        {"PALS_RANKID": 3},
    ],
)
def test_other_signs_of_several_tasks_are_named(small, monkeypatch, variables):
    set_variables(monkeypatch, variables)
    with pytest.raises(UsageError, match=f"several tasks.*{next(iter(variables))}="):
        len(loader(small))


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 8},
        {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 8, "SLURM_PROCID": 0, "SLURM_LOCALID": 0},
        srun(0, 1) | {"SLURM_NTASKS": 8},
        srun(0, 8) | {"SLURM_PTY_PORT": 4000},
        mpirun(0, 1),
    ],
    ids=["salloc", "sbatch", "srun -n1", "srun --pty", "mpirun -n 1"],
)
def test_one_process_in_an_allocation_reads_everything(small, monkeypatch, variables):
    set_variables(monkeypatch, variables)
    alone = loader(small)
    assert (alone.rank, alone.world_size, sorted(ids(alone))) == (0, 1, EVERY_ID)


def test_torchrun_within_srun_has_the_last_word(small, monkeypatch):
    set_variables(monkeypatch, srun(1, 2) | torchrun(2, 4))
    assert ids(loader(small, **BUDGET)) == shares(small, 4)[2]


def test_a_world_size_alone_must_be_the_jobs(small):
    with pytest.raises(UsageError, match="Give rank="):
        len(loader(small, world_size=4))


def eight_gpus():
    return mock.patch.multiple(torch.cuda, is_available=lambda: True, device_count=lambda: 8, current_device=lambda: 0)


def chosen_gpu(data):
    with eight_gpus():
        early = stream.Loader(data)
    join()
    with eight_gpus():
        return early.device.index, resolve_device("cuda").index


def one_task_that_spawns(rank, size):
    return srun(0, 1)


def one_task_a_node(rank, size):
    return srun(rank, size) | {"SLURM_LOCALID": 0}


@pytest.mark.parametrize(
    ("launcher", "gpu"),
    [(torchrun, 1), (spawn, 1), (srun, 1), (mpirun, 1), (one_task_that_spawns, 1), (one_task_a_node, 0)],
)
def test_the_gpu_follows_the_local_rank(small, launcher, gpu):
    assert on_ranks(2, chosen_gpu, small, launcher=launcher) == [(0, 0), (gpu, gpu)]


def on_a_mesh(data):
    join()
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    others = distributed.new_group([0, 1])
    wrong = [(mesh, "mesh of 2 dimensions"), ((mesh["dp"], mesh["dp"]), "overlap"), ("dp", "takes a process group")]
    for group, words in wrong + [(others, "a member of")] * (distributed.get_rank() > 1):
        with pytest.raises(UsageError, match=words):
            loader(data, group=group)
    with pytest.raises(UsageError, match="not both"):
        loader(data, group=mesh["dp"], rank=0)
    dataset = stream.Dataset(data, group=mesh["dp"], **BUDGET)
    return (
        ids(loader(data, group=mesh["dp"], **BUDGET)),
        ids(loader(data, group=mesh.get_group("dp"), **BUDGET)),
        ids(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="forkserver")),
        ids(loader(data, group=(mesh["dp"], mesh["tp"]), **BUDGET)),
    )


@pytest.mark.soak
def test_on_a_mesh_only_the_named_dimension_shares_the_data(small):
    *along_one, along_both = map(list, zip(*on_ranks(4, on_a_mesh, small), strict=True))
    first, second = shares(small, 2)
    assert sorted(first + second) == EVERY_ID
    assert along_one == [[first, first, second, second]] * 3
    assert along_both == shares(small, 4)


@pytest.mark.parametrize("kind", [loader, stream.Dataset])
def test_rank_0_says_once_what_an_epoch_holds(small, caplog, kind):
    for rank, lines in ((1, 0), (0, 1)):
        batches = kind(small, where="speaker != 's0'", rank=rank, world_size=2)
        with caplog.at_level(logging.INFO, "speechshards"):
            for epoch in range(2):
                batches.set_epoch(epoch)
                list(batches)
        assert sum("holds 100 samples" in message for message in caplog.messages) == lines
