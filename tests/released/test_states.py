"""The release's loader states go on with the batches that the release gave."""

import base64
import json
import zlib

import pytest
import torch

import stream
from tests.released.pins import assert_pinned, pin
from tests.released.runs import CAPPED_PRESET, RUNS, SEVERAL_ATTEMPTS
from tests.support.batches import assert_same_batches
from tests.support.servers import remote, serving


def saved(run):
    return json.loads(run.path.read_text())


def assert_goes_on(run, state, **changes):
    for rank, epochs in enumerate(saved(run)["ranks"]):
        loader = run.loader(state, rank=rank, **changes)
        for pinned in epochs:
            assert_pinned(loader, pinned)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_state_resumes_with_the_same_batches(run):
    assert_goes_on(run, saved(run)["state"])


def test_a_state_whose_attempts_are_packed_does_too():
    """Version 1 packed a long list of them."""
    state = saved(SEVERAL_ATTEMPTS)["state"]
    assert len(state["attempts"]) == 2
    state["attempts"] = base64.b64encode(zlib.compress(json.dumps(state["attempts"]).encode(), 9)).decode()
    assert_goes_on(SEVERAL_ATTEMPTS, state)


def test_a_state_of_the_capped_preset_finishes_its_epoch_as_it_was():
    run, state, (epochs,) = CAPPED_PRESET, *saved(CAPPED_PRESET).values()
    loader = run.loader(state)
    first = next(iter(loader))
    again = run.loader(loader.state_dict())
    assert_pinned([first, *loader], epochs[0])
    assert_pinned([first, *again], epochs[0])
    fresh = run.loader()
    fresh.set_epoch(1)
    assert again.state_dict() == fresh.state_dict()
    following = list(again)
    assert_same_batches(following, fresh)
    assert [pin(batch) for batch in following] != epochs[1]
    with pytest.raises(stream.UsageError, match=r"What differs: seed \(7 then, 8 now\)\."):
        run.loader(state, seed=8)


def test_naming_the_cap_keeps_it_for_good():
    recipe = stream.CodecLM.voicestar(prompt_seconds=(0.5, 10))
    assert_goes_on(CAPPED_PRESET, saved(CAPPED_PRESET)["state"], recipe=recipe)


def test_a_server_resumes_both_presets_at_one_position():
    run, state, (epochs,) = CAPPED_PRESET, *saved(CAPPED_PRESET).values()
    local = run.loader()
    next(iter(local))
    cases = [(local.state_dict(), [pin(batch) for batch in local]), (state, epochs[0])]
    following = list(local)
    with serving(run.data, run.recipe, seed=7, **run.options) as server:
        for state, expected in cases:
            loader = remote(server.url)
            loader.load_state_dict(state)
            assert_pinned(loader, expected)
            assert_same_batches(loader, following)


@pytest.mark.parametrize(
    "change",
    [
        lambda wave: wave.roll(1, -1),
        lambda wave: wave.flip(0),
        lambda wave: wave * 1.001,
        lambda wave: wave + 0.02 * (torch.arange(wave.shape[-1]) == 9000),
        lambda wave: wave.double(),
    ],
    ids=["shifted", "swapped", "louder", "one click", "wider"],
)
def test_a_pin_tells_a_small_change_from_rounding(change):
    wave = 0.1 * torch.randn(2, 30_000, generator=torch.Generator().manual_seed(0))
    batch = {"ids": ["a", "b"], "epoch": 0, "step": 0, "wav": wave}
    assert_pinned([batch | {"wav": wave.nextafter(wave + 1)}], [pin(batch)])
    with pytest.raises(AssertionError, match="wav in step 0"):
        assert_pinned([batch | {"wav": change(wave)}], [pin(batch)])
