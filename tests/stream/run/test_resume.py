import json
import shutil
from dataclasses import replace
from itertools import islice

import pytest

from stream import CodecLM, UsageError, Waveform
from tests.support.batches import assert_same_batches, ids, loader, ranks
from tests.support.datasets import coded_corpus, listing, pack_coded

PROMPTED = CodecLM(prompt_prob=0.5)


def through_json(state):
    text = json.dumps(state)
    assert len(text) < 4096
    assert json.loads(text) == state
    return json.loads(text)


@pytest.mark.usefixtures("short_rounds")
def test_restoring_at_every_step_is_like_never_stopping(small):
    options = {"max_frames": 4000, "rank": 1, "world_size": 2}
    unbroken = loader(small, PROMPTED, num_workers=2, **options)
    batches, states = [], [through_json(unbroken.state_dict())]
    for _ in range(3):
        for batch in unbroken:
            batches.append(batch)
            states.append(through_json(unbroken.state_dict()))
    assert len({state["round_start"] for state in states}) > 1
    for taken, state in enumerate(states[:-1]):
        resumed = loader(small, PROMPTED, **options)
        resumed.load_state_dict(state)
        resumed.set_epoch(state["epoch"])
        assert resumed.state_dict() == state
        assert len(resumed) == sum(batch["epoch"] == state["epoch"] for batch in batches)
        assert_same_batches((batch for _ in range(resumed.epoch, 3) for batch in resumed), batches[taken:])


def run_in_stages(url, recipe, stages):
    """Each stage is (world size, options, steps). Gives every item's draws, and the last state."""
    state, seen = None, []
    for world_size, options, steps in stages:
        loaders = ranks(url, recipe, world_size, state, **options)
        taken = [list(islice(one, steps)) for one in loaders]
        assert len({len(batches) for batches in taken}) == 1
        state = through_json(loaders[0].state_dict())
        assert all(one.state_dict() == state for one in loaders)
        for batch in (batch for batches in taken for batch in batches):
            draws = zip(batch["ids"], batch["prompt_ids"], batch["speed"].tolist(), batch["repeated"], strict=True)
            seen += [(id, prompt, speed) for id, prompt, speed, repeated in draws if not repeated]
    return sorted(seen, key=lambda item: item[0]), state


@pytest.mark.soak
def test_from_4_ranks_to_7_to_2_with_stretching(spoken_dataset):
    recipe, budget = CodecLM(prompt_prob=0.5, stretch_prob=0.5, seconds=(1, 8)), {"max_frames": 600}
    seen, state = run_in_stages(spoken_dataset, recipe, [(4, budget, 1), (7, budget, 1), (2, budget, None)])
    assert (seen, state) == run_in_stages(spoken_dataset, recipe, [(1, budget, None)])
    assert [id for id, _, _ in seen] == sorted(listing(spoken_dataset))


@pytest.mark.soak
def test_from_4_ranks_to_7_to_2_over_several_rounds(large):
    stages = [(2, {}, 200), (4, {"max_frames": 9000}, 70), (7, {"batch_size": 11}, 9), (2, {"num_workers": 1}, None)]
    seen, state = run_in_stages(large, PROMPTED, stages)
    assert (seen, state) == run_in_stages(large, PROMPTED, [(1, {}, None)])
    assert len(seen) == 20_000


@pytest.mark.soak
def test_the_state_stays_small_through_many_changes_within_a_round(small):
    stages = [(1, {"buckets": [(100 + n, 1), (3000 + 7 * n, 1)], "max_frames": 5000 + n}, 1) for n in range(80)]
    seen, _ = run_in_stages(small, PROMPTED, [*stages, (3, {}, None)])
    assert [id for id, _, _ in seen] == sorted(listing(small))


def test_a_state_follows_the_content_and_not_the_url(small, tmp_path):
    first = loader(small, CodecLM(prompt_prob=1, seconds=[1, 20]))
    next(iter(first))
    moved = loader(shutil.copytree(small, tmp_path / "moved"), CodecLM(prompt_prob=1.0, seconds=(1.0, 20.0)))
    moved.load_state_dict(first.state_dict())
    assert_same_batches(moved, first)


@pytest.mark.parametrize(
    ("recipe", "options", "words"),
    [
        (PROMPTED, {"seed": 3}, r"seed \(0 then, 3 now\)"),
        (replace(PROMPTED, prompt_prob=0.25), {}, r"recipe's prompt_prob \(0.5 then, 0.25 now\)"),
        (Waveform(), {}, r"recipe's name \(codec_lm then, waveform now\)"),
        (PROMPTED, {"where": "speaker != 'ada'"}, "filters"),
        (PROMPTED, {"epoch_samples": 9}, "mix"),
        (PROMPTED, {"shuffle": False}, "shuffle"),
    ],
)
def test_a_state_of_another_run_is_refused_by_name(spoken_dataset, recipe, options, words):
    with pytest.raises(UsageError, match=words):
        loader(spoken_dataset, recipe, **options).load_state_dict(loader(spoken_dataset, PROMPTED).state_dict())


def test_other_data_vocabularies_and_versions_are_refused(small, large):
    state = loader(small).state_dict()
    with pytest.raises(UsageError, match=r"dataset \(120 samples then, 20,000 now\).*allow_new_data"):
        loader(large).load_state_dict(state)
    with pytest.raises(UsageError, match="vocabulary"):
        loader(small, vocab=["", *"edcba"]).load_state_dict(state, allow_new_data=True)
    with pytest.raises(UsageError, match="version 99"):
        loader(small).load_state_dict(state | {"version": 99})
    for broken in ({}, None, state | {"step": -1}, state | {"attempts": "??"}):
        with pytest.raises(UsageError, match="not a loader's state"):
            loader(small).load_state_dict(broken)


def test_after_an_append_the_epoch_ends_on_the_old_samples(tmp_path):
    recipe, small = CodecLM(prompt_prob=1, prompt_scope="speaker"), pack_coded(coded_corpus(90, 6), tmp_path)
    old = loader(small, recipe)
    next(iter(old))
    pack_coded(coded_corpus(40, 9, prefix="new", symbols="Aaz"), small, append=True)
    grown, again = loader(small, recipe), loader(small, recipe)
    grown.load_state_dict(old.state_dict(), allow_new_data=True)
    assert_same_batches(islice(grown, 1), islice(old, 1))
    again.load_state_dict(grown.state_dict(), allow_new_data=True)
    assert_same_batches(again, old)
    loader(small, recipe).load_state_dict(again.state_dict())
    assert sorted(ids(again)) == sorted(listing(small))


def test_after_any_other_change_the_epoch_starts_again(small, tmp_path):
    old = loader(small)
    old.set_epoch(2)
    next(iter(old))
    new = loader([small, pack_coded(coded_corpus(9, 1, prefix="new", symbols="xyz"), tmp_path)])
    with pytest.warns(UserWarning, match="epoch 2 starts again"):
        new.load_state_dict(old.state_dict(), allow_new_data=True)
    assert (new.epoch, len(ids(new))) == (2, 129)
