"""A cutter from outside the package, under which a batch costs the sum of its lengths."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream
from stream.plan.budget import Budget
from stream.plan.cutter import Cutter
from stream.plan.planner import Planner
from stream.plan.position import Batching, Position
from stream.plan.round import Measured
from tests.stream.plan.test_plan import SIZES, fresh_rows, pool, steps
from tests.support.batches import assert_same_batches, ids, ranks
from tests.support.datasets import coded_corpus

LAYOUTS = st.builds(
    Batching, st.integers(1, 9), st.builds(Budget, st.integers(40, 900)), st.sampled_from([1, 1, 3]), st.booleans()
)


class Summing(Cutter):
    def capacity(self, lengths):
        return self.budget.max_frames / lengths

    def arrange(self, lengths, keys):
        order = np.argsort(keys)
        ends = np.cumsum(lengths[order])
        return order, np.searchsorted(ends, ends - lengths[order] + self.budget.max_frames, side="right")

    def padded_frames(self, shapes):
        return shapes.frames


@dataclass(frozen=True)
class Joined(stream.Recipe):
    columns = (("codes", "codes"),)

    def batch_cutter(self, budget):
        return Summing(budget)

    def frame_rate(self, context):
        return context.codec.frame_rate

    def frames(self, table, rows):
        return table.frames(rows)

    def build(self, work, context):
        items = [stream.Item(work, context, place) for place in range(len(work.sources))]
        return {"codes": np.concatenate([item.codes() for item in items], axis=1)}


def planner_of(count, seed, longest=100, cutter=Summing):
    lengths = np.random.default_rng(seed).integers(1, longest + 1, count)
    return Planner([pool(count)], lambda picks, _: Measured(lengths[picks.rows]), cutter, seed, True), lengths


@pytest.mark.usefixtures("short_rounds")
@settings(max_examples=100)
@given(SIZES, LAYOUTS, st.integers(0, 99))
def test_an_epoch_keeps_every_promise(count, layout, seed):
    (planner, lengths), most = planner_of(count, seed), layout.budget.max_frames
    epoch = list(steps(planner, Position(), layout))
    batches = [batch for step, _ in epoch for batch in step]
    assert all(rows and lengths[rows].sum() <= most for rows, _ in batches)
    assert sorted(fresh_rows(batches)) == np.flatnonzero(lengths <= most).tolist()
    assert len(epoch) == planner.epoch_steps(Position(), layout)
    assert len(epoch) % layout.steps_multiple == 0
    assert sum(sum(repeated) for _, repeated in batches) < layout.world_size * layout.steps_multiple
    if stop := len(epoch) // 2:
        assert list(steps(planner, epoch[stop - 1][1], layout)) == epoch[stop:]


@pytest.mark.usefixtures("short_rounds")
@settings(max_examples=50)
@given(SIZES, st.lists(st.tuples(LAYOUTS, st.integers(0, 6)), max_size=8), LAYOUTS, st.integers(0, 99))
def test_any_changes_of_layout_miss_and_repeat_nothing(count, changes, last, seed):
    planner, lengths = planner_of(count, seed, longest=40)
    position, seen = Position(), []
    for layout, most in [*changes, (last, None)]:
        for batches, after in islice(steps(planner, position, layout), 0 if position.epoch else most):
            assert all(rows and lengths[rows].sum() <= layout.budget.max_frames for rows, _ in batches)
            position, seen = after, seen + fresh_rows(batches)
    assert sorted(seen) == list(range(count))


def test_batches_are_full_and_the_costliest_can_come_first():
    planner, lengths = planner_of(20_000, 0)
    (leg,) = planner.legs(Position(), Batching(7, Budget(2000), largest_first=True))
    epoch = steps(planner, Position(), leg.layout)
    sums = np.array([[lengths[rows].sum() for rows, _ in step] for step, _ in epoch])
    assert sums.mean() > 0.95 * 2000
    assert (sums[0] == sums.max(axis=0)).all()
    assert (leg.round.padded_frames == sums.T).all()


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda order, stops: (np.maximum(order, 1), stops), id="an item is lost"),
        pytest.param(lambda order, stops: (order, np.arange(len(order))), id="batches are empty"),
        pytest.param(lambda order, stops: (order, np.append(len(order), stops[1:])), id="stops fall"),
    ],
)
def test_a_faulty_cutter_is_refused(spoil):
    class Faulty(Summing):
        def arrange(self, lengths, keys):
            return spoil(*super().arrange(lengths, keys))

    with pytest.raises(ValueError, match=r"Faulty\.arrange must list each item once"):
        planner_of(50, 0, cutter=Faulty)[0].epoch_steps(Position(), Batching(1, Budget(200)))


def test_a_loader_cuts_as_its_recipe_says_and_resumes_on_other_ranks(small):
    codes = {utterance.id: utterance.codes for utterance in coded_corpus(120, 6)}
    loaders = ranks(small, Joined(), 2, max_frames=4000)
    epochs = [list(one) for one in ranks(small, Joined(), 2, max_frames=4000)]
    assert len(epochs[0]) == len(epochs[1]) == len(loaders[0])
    assert sorted(ids(epochs[0] + epochs[1])) == sorted(codes)
    for batch in epochs[0] + epochs[1]:
        np.testing.assert_array_equal(batch["codes"], np.concatenate([codes[id] for id in batch["ids"]], axis=1))
        assert batch["codes"].shape[1] <= 4000
    padded = (len(batch["ids"]) * max(codes[id].shape[1] for id in batch["ids"]) for batch in epochs[0])
    assert max(padded) > 4000, "the default cutter could not have made these"

    seen = [batch for one in loaders for batch in islice(one, 3)]
    state = loaders[0].state_dict()
    assert_same_batches(ranks(small, Joined(), 2, state, max_frames=4000)[1], epochs[1][3:])
    seen += [batch for one in ranks(small, Joined(), 3, state, max_frames=2500) for batch in one]
    assert sorted(ids(seen)) == sorted(codes)
