"""Batches from a server are the local loader's."""

import io
import json
import tarfile
import threading
from collections import Counter
from itertools import islice
from urllib.parse import quote

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from stream import CodecLM, Tacotron, UsageError
from stream.pipeline.builder import Built, load_run_codec
from stream.plan.planner import Planner
from stream.remote import wire
from stream.server.encoder import Encoders
from stream.server.pool import Pool
from tests.stream.augmented_cases import augmented_cases
from tests.stream.cases import all_cases
from tests.support.batches import assert_same_batches, ids, loader, ranks
from tests.support.datasets import coded_corpus, listing, pack_coded
from tests.support.servers import as_batch, get, metric, remote, serving, stock_samples

PROMPTED = CodecLM(prompt_prob=0.5)
STRETCHED = CodecLM(prompt_prob=0.5, stretch_prob=0.2, prompt_stretch_prob=0.1)

pytestmark = pytest.mark.usefixtures("short_rounds")


@pytest.mark.parametrize("case", [*all_cases(), *augmented_cases()], ids=lambda case: case.name)
def test_stock_webdataset_and_the_remote_loader_get_the_local_batches(case, request):
    arguments = case.arguments(request.getfixturevalue, stretched=True)
    local = loader(**arguments, rank=1, world_size=3)
    with serving(**arguments, workers=1) as server:
        served = remote([server.url], rank=1, world_size=3)
        assert (len(served), served.vocab, served.codec_info) == (len(local), local.vocab, local.codec_info)
        expected, exact = list(local), not local.recipe.encodes
        assert_same_batches(served, expected, exact)
        samples = list(stock_samples(f"{server.url}/batches/3/0/1.tar"))
    assert_same_batches(map(as_batch, samples), expected, exact)
    assert {sample["json"]["steps"] for sample in samples} == {len(expected)}
    assert served.state_dict() == local.state_dict() == samples[-1]["json"]["state"]
    counts = [{name: n for name, n in one.stats().items() if "seconds" not in name} for one in (served, local)]
    assert counts[0] == counts[1] | {"failovers": 0}


def test_on_the_cpu_the_workers_encode_and_make_the_mels(spoken_dataset, monkeypatch):
    def refuse(*_):
        raise AssertionError("This is work for the workers.")

    # Only in this process, which is the server's.
    monkeypatch.setattr(Built, "encode", refuse)
    monkeypatch.setattr("stream.recipes.mels.log_mel", refuse)
    for recipe, key in ((CodecLM(stretch_prob=1), "y"), (Tacotron(), "mel")):
        with serving(spoken_dataset, recipe, batch_size=1, workers=1) as server:
            assert next(iter(remote(server.url, rank=0, world_size=32, retry_seconds=0)))[key].any()
            assert bool(metric(server.url, "stage_seconds_total", stage="encode")) == recipe.encodes


def test_workers_that_share_an_encoder_give_the_same_codes(spoken_dataset, monkeypatch):
    def pool(run, workers, devices, _, *others):
        return Pool(run, workers, devices, True, *others)  # Sharing is otherwise for GPUs.

    monkeypatch.setattr("stream.server.service.Pool", pool)
    local = loader(spoken_dataset, STRETCHED, max_frames=900, rank=0, world_size=2)
    with serving(spoken_dataset, STRETCHED, max_frames=900, workers=2) as server:
        assert_same_batches(remote(server.url, rank=0, world_size=2), local, exact=False)
        assert metric(server.url, "encoded_together_count")
    assert local.stats()["stretch_share"] > 0


@pytest.mark.gpu
def test_an_encoder_on_the_gpu_feeds_a_trainer_on_the_gpu(spoken_dataset):
    with serving(spoken_dataset, STRETCHED, max_frames=900, workers=1, device="cuda") as server:
        batches = list(remote(server.url, device="cuda"))
    assert batches[0]["y"].is_cuda
    assert_same_batches(batches, loader(spoken_dataset, STRETCHED, max_frames=900), exact=False)


def test_the_encoder_takes_all_waiting_batches_at_once_and_keeps_a_failure_to_its_own(spoken_dataset, speech):
    codec = load_run_codec(loader(spoken_dataset).batch_source.run, torch.device("cpu"))
    waves = [wave[: 3000 + 700 * n] for n, wave in enumerate(speech[:5])]
    busy, go_on, sizes = threading.Event(), threading.Event(), []

    def built(wave, key="y"):
        return Built({"y": np.zeros((1, 8, 30), np.int16)}, Counter(), wave, [(key, 0, 2, len(wave))])

    def observe(size):
        sizes.append(size)
        busy.set()
        go_on.wait()

    encoders = Encoders([codec], observe)

    def while_busy(*batches):
        busy.clear()
        go_on.clear()
        first = encoders.submit(built(waves[0]))
        busy.wait()
        futures = [first, *map(encoders.submit, batches)]
        go_on.set()
        return futures

    try:
        for wave, future in zip(waves, while_busy(*map(built, waves[1:])), strict=True):
            (codes,) = codec.encode([wave])
            assert (future.result().batch["y"][0, :, 2 : 2 + codes.shape[1]] == codes.numpy()).mean() >= 0.999
        assert sizes == [1, 4]
        _, before, faulty, after = while_busy(built(waves[1]), built(waves[2], "absent"), built(waves[3]))
        assert isinstance(faulty.exception(), KeyError)
        assert before.result().batch["y"].any()
        assert after.result().batch["y"].any()
    finally:
        encoders.close()


def test_length_state_and_resume_agree_at_every_step(small):
    options = {"rank": 1, "world_size": 2}
    local = loader(small, PROMPTED, max_frames=4000, **options)
    with serving(small, PROMPTED, max_frames=4000) as server:
        served, batches, states = remote(server.url, **options), [], []
        for _ in range(2):
            assert len(served) == len(local)
            for one, other in zip(served, local, strict=True):
                assert (served.state_dict(), served.epoch, served.step) == (local.state_dict(), local.epoch, local.step)
                assert_same_batches([one], [other])
                batches.append(other)
                states.append(local.state_dict())
        assert len({state["round_start"] for state in states}) > 1
        for taken, state in enumerate(states[:-1], 1):
            served.load_state_dict(state)
            served.set_epoch(state["epoch"])
            assert served.state_dict() == state
            assert len(served) == sum(batch["epoch"] == state["epoch"] for batch in batches)
            assert_same_batches(islice(served, 2), [b for b in batches[taken:] if b["epoch"] == state["epoch"]][:2])


def test_an_elastic_resume_passes_between_local_loaders_and_servers(small):
    before = ranks(small, PROMPTED, 4, max_frames=3000)
    seen, state = ids(batch for one in before for batch in islice(one, 2)), before[0].state_dict()
    for world_size, max_frames, steps in [(7, 5000, 1), (2, 4000, None)]:
        with serving(small, PROMPTED, max_frames=max_frames) as server:
            for rank, local in enumerate(ranks(small, PROMPTED, world_size, state, max_frames=max_frames)):
                served = remote(server.url, rank=rank, world_size=world_size)
                served.load_state_dict(state)
                assert len(served) == len(local)
                expected = list(islice(local, steps))
                assert_same_batches(islice(served, steps), expected)
                url = f"{server.url}/batches/{world_size}/0/{rank}.tar?state={quote(json.dumps(state))}"
                assert_same_batches(map(as_batch, list(stock_samples(url))[:steps]), expected)
                seen += ids(expected)
            state = served.state_dict()
    assert sorted(seen) == sorted(listing(small))
    assert state["epoch"] == 1


def test_start_skips_steps_and_an_old_state_serves_later_epochs(small):
    local = loader(small, max_frames=9000)
    first, state = [next(iter(local))], quote(json.dumps(local.state_dict()))
    first, second = first + list(local), list(local)
    with serving(small, max_frames=9000) as server:
        for start in (1, len(first) // 2, len(first) - 1):
            samples = stock_samples(f"{server.url}/batches/1/0/0.tar?start={start}")
            assert_same_batches(map(as_batch, samples), first[start:])
        assert list(stock_samples(f"{server.url}/batches/1/0/0.tar?start={len(first)}")) == []
        assert_same_batches(map(as_batch, stock_samples(f"{server.url}/batches/1/1/0.tar?state={state}")), second)
        assert "start must be from 1" in get(server.url, f"/batches/1/0/0.tar?start=0&state={state}").json()["detail"]


def test_all_ranks_share_one_plan(small, monkeypatch):
    calls, legs = [], Planner.legs
    monkeypatch.setattr(Planner, "legs", lambda *arguments: calls.append(1) or legs(*arguments))
    with serving(small, max_frames=9000) as server:
        loaders = [remote(server.url, rank=rank, world_size=8) for rank in range(8)]
        assert len(ids(batch for one in loaders for batch in one)) == 120
    assert len(calls) == 2  # One counts the epoch's steps, and one plans its only round.


def test_a_state_of_another_run_is_refused_and_grown_data_can_be_allowed(tmp_path, small):
    data = pack_coded(coded_corpus(60, 4), tmp_path)
    old = loader(data, PROMPTED)
    next(iter(old))
    state = old.state_dict()
    pack_coded(coded_corpus(20, 3, prefix="new"), data, append=True)
    with serving(data, PROMPTED) as server:
        served, local = remote(server.url), loader(data, PROMPTED)
        with pytest.raises(UsageError, match=r"60 samples then, 80 now.*allow_new_data"):
            served.load_state_dict(state)
        with pytest.raises(UsageError, match="not a loader's state"):
            served.load_state_dict({"epoch": 1})
        for one in (served, local):
            one.load_state_dict(state, allow_new_data=True)
        for _ in range(2):
            for one, other in zip(served, local, strict=True):
                assert_same_batches([one], [other])
                assert served.state_dict() == local.state_dict()
        other = loader(small, PROMPTED)
        next(iter(other))
        with pytest.warns(UserWarning, match="epoch 0 starts again"):
            served.load_state_dict(other.state_dict(), allow_new_data=True)
        assert len(ids(served)) == 80


def test_validation_starts_anew_and_an_overtaken_iteration_says_so(small):
    with serving(small, shuffle=False) as server:
        served = remote(server.url)
        older = iter(served)
        next(older)
        assert_same_batches(served.map(dict), loader(small, shuffle=False).map(dict))
        with pytest.raises(UsageError, match="overtaken"):
            next(older)
        assert served.epoch == 1


@given(
    hnp.arrays(
        st.sampled_from(["bool", "int16", "int64", "float32"]), hnp.array_shapes(min_dims=0, min_side=0, max_side=6)
    ),
    st.text(max_size=600),
    st.booleans(),
)
def test_tarfile_and_numpy_read_what_is_packed(values, text, narrow):
    last = wire.pack_json("7", json.dumps({"t": text}).encode())
    data = wire.pack_tensors("7", {"a/b": values.T}, narrow) + b"".join(last) + wire.END
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert tar.getnames() == ["7.a.b.npy", "7.json"]
        np.testing.assert_array_equal(np.load(io.BytesIO(tar.extractfile("7.a.b.npy").read())), values.T)
    (((own,), facts),) = wire.read_samples(io.BytesIO(data))
    np.testing.assert_array_equal(own, values.T)
    assert facts == {"t": text}


@pytest.mark.parametrize(("value", "dtype"), [(32_767, "int16"), (-32_768, "int16"), (32_768, "int64")])
def test_only_what_fits_is_narrowed(value, dtype):
    data = wire.pack_tensors("7", {"y": np.full(4096, value)}, True) + wire.pack_json("7", b"{}")[0]
    (values,), _ = next(wire.read_samples(io.BytesIO(data)))
    assert (values.dtype, values[0]) == (dtype, value)
