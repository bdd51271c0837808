import json
import multiprocessing
import shutil
from copy import deepcopy
from itertools import islice

import pytest
import torch
import webdataset

import stream
from shardwriter.codecs.load import load_codec
from stream import CodecLM, DatasetError, UsageError
from stream.pipeline.builder import Builder
from stream.pipeline.delivery import finish
from stream.pipeline.steps import windows
from stream.plan.position import Position
from tests.support.batches import assert_same_batches, ids, loader, ranks
from tests.support.datasets import coded, listing, pack_coded

PROMPTED = CodecLM(prompt_prob=0.5)
STRETCHED = CodecLM(prompt_prob=0.5, stretch_prob=0.3, prompt_stretch_prob=0.2)


def two_epochs(batches):
    return [*batches, *batches]


@pytest.fixture(scope="module")
def stretched_epochs(spoken_dataset):
    return two_epochs(loader(spoken_dataset, STRETCHED, max_frames=1500))


@pytest.mark.parametrize(
    ("workers", "context", "persistent"),
    [
        pytest.param(1, "fork", False, marks=pytest.mark.soak),
        pytest.param(3, "fork", False, marks=pytest.mark.soak),
        (3, "fork", True),
        pytest.param(1, "spawn", True, marks=pytest.mark.soak),
        pytest.param(3, "spawn", True, marks=pytest.mark.soak),
    ],
)
def test_workers_never_change_a_batch(spoken_dataset, stretched_epochs, workers, context, persistent):
    options = {"num_workers": workers, "multiprocessing_context": context, "persistent_workers": persistent}
    batches = loader(spoken_dataset, STRETCHED, max_frames=1500, **options)
    assert_same_batches(two_epochs(batches), stretched_epochs, exact=False)
    batches.close()
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("workers", "context"),
    [pytest.param(0, None, marks=pytest.mark.soak), (3, "fork"), pytest.param(2, "spawn", marks=pytest.mark.soak)],
)
def test_the_dataset_gives_the_same_batches_in_a_stock_webloader(spoken_dataset, stretched_epochs, workers, context):
    dataset = stream.Dataset(spoken_dataset, STRETCHED, max_frames=1500)
    options = {"num_workers": workers, "multiprocessing_context": context, "persistent_workers": workers > 0}
    stock = webdataset.WebLoader(dataset, batch_size=None, **options)
    first = list(stock)
    assert len(dataset) == len(first)
    dataset.set_epoch(1)
    assert_same_batches([*first, *stock], stretched_epochs, exact=False)


def test_a_dataset_that_is_sent_on_unopened_gives_the_same_batches(spoken_dataset, stretched_epochs):
    dataset = stream.Dataset(spoken_dataset, STRETCHED, max_frames=1500)
    assert_same_batches(deepcopy(deepcopy(dataset)), stretched_epochs[: len(dataset)], exact=False)


def test_encoding_in_the_ranks_process_gives_the_workers_codes(spoken_dataset, stretched_epochs, encodec_path):
    """The route that a GPU takes, on the CPU."""
    run = loader(spoken_dataset, STRETCHED, max_frames=1500).batch_source.run
    window, builder, codec = next(windows(run, Position(), 0)), Builder(run, None, None), load_codec(encodec_path)
    built = [builder.build(window.job(place)) for place in range(3)]
    assert any(one.waves is not None for one in built)
    assert_same_batches(
        (finish(one, STRETCHED, codec, codec.device) for one in built), stretched_epochs[:3], exact=False
    )


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_a_gpu_gives_the_cpus_batches(spoken_dataset, stretched_epochs, workers):
    torch.zeros(1, device="cuda")
    batches = two_epochs(loader(spoken_dataset, STRETCHED, max_frames=1500, device="cuda", num_workers=workers))
    assert all(value.is_cuda for batch in batches for value in batch.values() if isinstance(value, torch.Tensor))
    assert_same_batches(batches, stretched_epochs, exact=False)


@pytest.mark.usefixtures("short_rounds")
def test_epochs_differ_and_the_position_follows_what_was_handed_over(small):
    batches = loader(small, PROMPTED, max_frames=5000, num_workers=2)
    assert isinstance(batches, webdataset.WebLoader)
    steps = len(batches)
    first = list(islice(batches, 3))
    assert not multiprocessing.active_children()
    assert (batches.epoch, batches.step, len(batches)) == (0, 3, steps)
    batches.set_epoch(0)
    for batch in batches:
        first.append(batch)
        assert batches.epoch == (len(first) == steps)
    assert [batch["step"] for batch in first] == list(range(steps))
    second = list(batches)
    assert sorted(ids(first)) == sorted(ids(second)) == sorted(listing(small))
    assert ids(first) != ids(second)
    batches.set_epoch(0)
    assert_same_batches(batches, first)
    assert ids(loader(small, PROMPTED, max_frames=5000, seed=1)) not in (ids(first), ids(second))


def test_chained_stages_share_the_position(small):
    batches = loader(small)
    chained = batches.map(lambda batch: batch["ids"])
    assert next(iter(chained)) == next(iter(loader(small)))["ids"]
    assert batches.step == chained.step == 1


def test_an_overtaken_iteration_says_so(small):
    batches = loader(small)
    old = iter(batches)
    next(old)
    batches.set_epoch(4)
    with pytest.raises(UsageError, match="overtaken"):
        next(old)


def test_validation_always_starts_again_with_the_same_draws(small):
    batches = loader(small, PROMPTED, shuffle=False)
    first = list(batches)
    next(iter(batches))
    batches.set_epoch(5)
    next(iter(batches))
    assert [(b["ids"], b["prompt_ids"]) for b in batches] == [(b["ids"], b["prompt_ids"]) for b in first]


def test_fewer_samples_than_ranks_are_marked_as_repeats(tmp_path):
    epochs = [list(one) for one in ranks(pack_coded([coded(id, 2) for id in "abc"], tmp_path), None, 5)]
    assert [len(epoch) for epoch in epochs] == [1] * 5
    assert sorted(ids(batch for (batch,) in epochs if not batch["repeated"].item())) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("budget", "holds"),
    [
        ({}, lambda size, width: size * width <= 200 * 75),
        ({"max_seconds": 50}, lambda size, width: size * width <= 50 * 75),
        ({"batch_size": 40}, lambda size, width: size == 40),
        ({"max_frames": 5000, "batch_size": 4}, lambda size, width: size <= 4 and size * width <= 5000),
        ({"buckets": [(600, 9), (2251, 2)]}, lambda size, width: size <= (9 if width < 600 else 2)),
        ({"max_frames": 9000, "quadratic_frames": 1000}, lambda size, width: size * (width + width**2 / 1000) <= 9000),
        ({"max_frames": 5000, "pad_to_multiple": 128}, lambda size, width: width % 128 == 0 and size * width <= 5000),
    ],
)
def test_budgets(small, budget, holds):
    batches = list(loader(small, PROMPTED, **budget))
    assert all(holds(*batch["y"].shape[::2]) for batch in batches)
    assert sorted(ids(batches)) == sorted(listing(small))


def test_steps_can_be_a_multiple_with_the_largest_first(small):
    sizes = [batch["y"].numel() for batch in loader(small, max_frames=9000, steps_multiple=7, largest_first=True)]
    assert len(sizes) % 7 == 0
    assert sizes[0] == max(sizes)


def test_stats_are_flat_numbers_about_what_was_handed_over(spoken_dataset):
    batches = loader(spoken_dataset, STRETCHED, max_frames=1500, num_workers=1)
    taken = list(islice(batches, 4))
    stats = json.loads(json.dumps(batches.stats()))
    frames, samples = sum(int(batch["y_lens"].sum()) for batch in taken), len(ids(taken))
    assert all(isinstance(value, int | float) for value in stats.values())
    assert (stats["batches"], stats["samples"], stats["hours"]) == (4, samples, frames / 75 / 3600)
    assert stats["padding"] == pytest.approx(1 - frames / sum(batch["y"][:, 0].numel() for batch in taken))
    assert stats["prompt_share"] == sum(id is not None for batch in taken for id in batch["prompt_ids"]) / samples
    assert all(stats[f"seconds/{stage}"] > 0 for stage in ("plan", "read", "decode", "stretch", "encode", "waited"))


def test_the_trainers_random_state_is_untouched(small):
    before = torch.get_rng_state()
    list(loader(small, num_workers=1))
    assert torch.equal(torch.get_rng_state(), before)


def test_large_datasets_share_their_tables_on_disk(small, tmp_path, monkeypatch):
    recipe = CodecLM(prompt_prob=1, prompt_scope="speaker")
    expected = list(loader(small, recipe, where="duration > 2"))
    monkeypatch.setattr("stream.catalog.table.SHARED_FROM_SAMPLES", 1)
    assert_same_batches(loader(small, recipe, where="duration > 2", cache_dir=tmp_path), expected)
    monkeypatch.setattr("stream.catalog.table.read_catalog", None)
    assert_same_batches(loader(small, recipe, where="duration > 2", cache_dir=tmp_path), expected)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("path", "damage", "words"),
    [
        ("tokens/000001.tar", lambda data: data.replace(b"a b", b"b b"), r"phonemes member of sample 'u\d+' fails"),
        ("tokens/000001.tar", lambda data: data[:20_480], r"sample 'u\d+' is cut short"),
        ("tokens/000001.tar", None, "is missing"),
        ("index/000001.parquet", lambda data: data[:-1], "fails its checksum"),
    ],
)
def test_damage_is_an_error_that_names_its_place(small, tmp_path, path, damage, words, workers):
    file = shutil.copytree(small, tmp_path / "copy") / path
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(DatasetError, match=f"^{file}.*{words}"):
        list(loader(tmp_path / "copy", num_workers=workers))
    assert not multiprocessing.active_children()


def test_ranks_come_from_torchruns_variables(small, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert ids(loader(small)) == ids(loader(small, rank=2, world_size=3))
    assert len(ids(loader(small, world_size=1))) == 120


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_frame": 1}, "Did you mean max_frames"),
        ({"max_seconds": 1e30}, "max_seconds must be"),
        ({"storage_options": "x"}, "storage_options"),
        ({"max_frames": 0}, "max_frames must be"),
        ({"max_frames": 10}, "over budget: 120.*Raise the budget"),
        ({"rank": 4, "world_size": 4}, "count from 0"),
        ({"buckets": [(10, 1), (20, 2)]}, "bucket of longer items"),
        ({"batch_size": 2, "quadratic_frames": 9}, "max_frames"),
        ({"exclude_ids": "u1"}, "list of names"),
        ({"device": "tpu"}, "cpu, cuda"),
        ({"split": "dev"}, "no split 'dev'"),
        ({"num_workers": -1}, "num_workers"),
    ],
)
def test_wrong_arguments_are_explained(small, options, words):
    with pytest.raises(UsageError, match=words):
        loader(small, **options)
