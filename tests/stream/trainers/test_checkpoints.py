"""States under torch.distributed.checkpoint and StatefulDataLoader, and behind chained stages."""

import copy
from itertools import islice

import pytest
import torch.distributed.checkpoint as checkpoints
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import stream
from shardwriter.errors import UsageError
from tests.support.batches import assert_refused, assert_same_batches, ids, loader, ranks
from tests.support.launch import join, on_ranks

pytestmark = pytest.mark.filterwarnings("ignore")
PROMPTED = stream.CodecLM(prompt_prob=0.5)
EVERY_ID = sorted(f"u{n}" for n in range(120))


def save_after(data, folder, steps):
    join()
    batches = loader(data, PROMPTED, batch_size=7)
    seen = ids(islice(batches, steps))
    checkpoints.save({"loader": batches}, checkpoint_id=folder)
    return seen, ids(batches)


def load_and_save_again(data, folder, next_folder, steps):
    join()
    batches = loader(data, PROMPTED, batch_size=7)
    checkpoints.load({"loader": batches}, checkpoint_id=folder)
    seen = ids(islice(batches, steps))
    checkpoints.save({"loader": batches}, checkpoint_id=next_folder)
    return seen


def test_a_distributed_checkpoint_resumes_on_any_world_size(small, tmp_path):
    before, rest = zip(*on_ranks(2, save_after, small, tmp_path / "0", 3), strict=True)
    assert on_ranks(2, load_and_save_again, small, tmp_path / "0", tmp_path / "same", None) == list(rest)
    between = on_ranks(3, load_and_save_again, small, tmp_path / "0", tmp_path / "1", 1)
    last = on_ranks(2, load_and_save_again, small, tmp_path / "1", tmp_path / "2", None)
    assert sorted(id for own in (*before, *between, *last) for id in own) == EVERY_ID


def test_a_distributed_checkpoint_of_another_recipe_is_refused(small, tmp_path):
    checkpoints.save({"loader": loader(small, PROMPTED)}, checkpoint_id=tmp_path)
    with pytest.raises(BaseException, match=r"prompt_prob \(0.5 then, the default now\)"):
        checkpoints.load({"loader": loader(small, stream.CodecLM())}, checkpoint_id=tmp_path)


def test_a_distributed_checkpoint_of_version_1_loads(small, tmp_path):
    saved, resumed = loader(small, PROMPTED), loader(small, PROMPTED)
    saved.set_epoch(3)
    checkpoints.save({"loader": saved.state_dict() | {"version": 1, "attempts": []}}, checkpoint_id=tmp_path)
    checkpoints.load({"loader": resumed}, checkpoint_id=tmp_path)
    assert_same_batches(resumed, saved)


def stateful(data, workers, persistent=False, **options):
    dataset = stream.Dataset(data, PROMPTED, **({"batch_size": 12} | options))
    return StatefulDataLoader(dataset, batch_size=None, num_workers=workers, persistent_workers=persistent)


def two_epochs(batches, first_epoch=0, states=None):
    seen = []
    for epoch in range(first_epoch, 2):
        batches.dataset.set_epoch(epoch)
        for batch in batches:
            seen.append(batch)
            if states is not None:
                states.append((len(seen), epoch, copy.deepcopy(batches.state_dict())))
        if states is not None:
            states.append((len(seen), epoch + 1, copy.deepcopy(batches.state_dict())))
    return seen


def resume_everywhere(data, workers, persistent):
    join()
    states, plain = [], loader(data, PROMPTED, batch_size=12)
    whole = two_epochs(stateful(data, workers, persistent), states=states)
    assert_same_batches(whole, [*plain, *plain])
    for taken, epoch, state in states[:-2]:
        resumed = stateful(data, workers, persistent)
        resumed.load_state_dict(state)
        assert_same_batches(two_epochs(resumed, epoch), whole[taken:])
    return ids(whole)


@pytest.mark.parametrize(
    ("workers", "persistent"),
    [(0, False), pytest.param(2, False, marks=pytest.mark.soak), pytest.param(3, True, marks=pytest.mark.soak)],
)
def test_a_stateful_dataloader_resumes_a_dataset_from_every_step(small, workers, persistent):
    first, second = on_ranks(2, resume_everywhere, small, workers, persistent)
    assert sorted(first + second) == sorted(EVERY_ID * 2)


def stopped(data, workers, steps, **options):
    batches = stateful(data, workers, **options)
    batches.dataset.set_epoch(1)
    return ids(islice(batches, steps)), batches.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_datasets_state_holds_its_epoch_across_rounds(small, short_rounds, workers):
    seen, state = stopped(small, workers, 5)
    resumed, plain = stateful(small, workers), loader(small, PROMPTED, batch_size=12)
    resumed.load_state_dict(state)
    plain.set_epoch(1)
    assert seen + ids(resumed) == ids(plain)
    assert resumed.dataset.epoch == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_with_one_reader_a_datasets_state_resumes_on_another_world_size(small, workers):
    before, states = zip(*(stopped(small, workers, 2, rank=rank, world_size=2) for rank in range(2)), strict=True)
    resumed = stateful(small, workers, batch_size=5)
    resumed.load_state_dict(states[0])
    assert sorted(before[0] + before[1] + ids(resumed)) == EVERY_ID


def test_a_datasets_state_is_refused_where_it_would_not_be_exact(small):
    _, state = stopped(small, 2, 3)
    later = stateful(small, 2)
    later.dataset.set_epoch(2)
    earlier = stateful(small, 2)
    earlier.dataset.set_epoch(0)
    for resumed, words in [
        (stateful(small, 2, batch_size=5), r"another world size or budget.*stream\.Loader"),
        (stateful(small, 2, seed=1), "seed"),
        (later, r"from epoch 1.*set to epoch 2.*set_epoch\(1\)"),
        (earlier, r"from epoch 1.*set to epoch 0.*set_epoch\(1\)"),
    ]:
        resumed.load_state_dict(state)
        assert_refused(resumed, words)

    dataset = stream.Dataset(small)
    start, plain = dataset.state_dict(), DataLoader(dataset, batch_size=None, num_workers=1)
    next(iter(plain))
    with pytest.raises(UsageError, match="StatefulDataLoader"):
        dataset.state_dict()
    dataset.load_state_dict(start)
    assert_refused(plain, "num_workers=0, and is now read with 1")
    with pytest.raises(UsageError, match=r"not a stream\.Dataset's state"):
        dataset.load_state_dict(loader(small).state_dict())


def one_for_one(batches):
    for batch in batches:
        yield {"ids": batch["ids"]}


def halves(batches):
    for batch in batches:
        yield from ({"ids": batch["ids"][start : start + 5]} for start in (0, 5))


def one_ahead(batches):
    ahead = next(batches)
    for batch in batches:
        yield ahead
        ahead = batch
    yield ahead


@pytest.mark.parametrize(
    "chain",
    [
        lambda batches: batches.map(dict).rename(ids="ids"),
        lambda batches: batches.select(lambda batch: batch["step"] % 3),
        lambda batches: batches.compose(one_for_one),
    ],
    ids=["map", "select", "generator"],
)
def test_a_checkpoint_behind_a_stage_that_holds_nothing_is_exact(small, chain):
    whole = ids(chain(loader(small, batch_size=10)))
    for steps in range(1, 8):
        chained, resumed = (chain(loader(small, batch_size=10)) for _ in range(2))
        seen = ids(islice(chained, steps))
        resumed.load_state_dict(chained.state_dict())
        assert seen + ids(resumed) == whole


@pytest.mark.parametrize(
    ("chain", "name"),
    [
        (lambda batches: batches.shuffle(4).map(dict), "shuffle"),
        (lambda batches: batches.listed(2), "batched"),
        (lambda batches: batches.map(lambda batch: batch["ids"]).unlisted(), "unlisted"),
        (lambda batches: batches.compose(halves), "halves"),
        (lambda batches: batches.compose(one_ahead), "one_ahead"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checkpoint_behind_a_stage_that_holds_batches_is_refused_until_the_epoch_ends(small, chain, name):
    base = loader(small, batch_size=10)
    chained, start = chain(base), base.state_dict()
    iterator = iter(chained)
    for _ in range(3):
        next(iterator)
        for one in (chained, base):
            with pytest.raises(UsageError, match=f"`{name}` holds back.*between epochs"):
                one.state_dict()
    list(iterator)
    assert (chained.state_dict()["epoch"], chained.step) == (1, 0)

    for go_on in (lambda: chained.load_state_dict(start), lambda: chained.set_epoch(0), lambda: chained.set_epoch(2)):
        next(iter(chained))
        with pytest.raises(UsageError, match=f"left while the stage `{name}` held"):
            next(iter(chained))
        go_on()
        assert chained.state_dict()["step"] == 0


def test_total_steps_counts_what_the_epochs_give(small):
    options = {"max_frames": 5000, "steps_multiple": 2}
    (batches, _), dataset = (
        ranks(small, PROMPTED, 2, **options),
        stream.Dataset(small, PROMPTED, rank=1, world_size=2, **options),
    )
    counted = [batches.total_steps(epochs) for epochs in range(5)]
    lengths = [sum(1 for _ in batches) for _ in range(4)]
    assert len(set(lengths)) > 1
    assert counted == [sum(lengths[:epochs]) for epochs in range(5)]
    assert batches.total_steps(4) == dataset.total_steps(4) == counted[4]
