"""The plan alone, on made-up lengths."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stream.plan.budget import Budget
from stream.plan.cutter import PaddingCutter
from stream.plan.mix import quotas
from stream.plan.order import EpochOrder, Supply
from stream.plan.planner import Planner
from stream.plan.position import Batching, Position
from stream.plan.random import Random, key_of, keys_for
from stream.plan.round import Measured

pytestmark = pytest.mark.usefixtures("short_rounds")

BUDGETS = st.one_of(
    st.builds(Budget, batch_size=st.integers(1, 9)),
    st.builds(
        Budget,
        max_frames=st.integers(100, 900),
        batch_size=st.none() | st.integers(1, 9),
        quadratic_frames=st.none() | st.integers(50, 500),
        pad_to_multiple=st.sampled_from([1, 8]),
    ),
    st.just(Budget(buckets=((20, 10), (50, 3), (90, 1)))),
)
LAYOUTS = st.builds(Batching, st.integers(1, 9), BUDGETS, st.sampled_from([1, 1, 3]), st.booleans())
SIZES = st.integers(1, 30) | st.integers(1, 900)


def pool(count, quota=None, keep=1):
    return Supply(
        np.arange(0, count, keep), np.append(np.arange(0, count, 13), count), quota or len(range(0, count, keep))
    )


def planner_of(count, seed, keep=1):
    lengths = np.random.default_rng(seed).integers(1, 101, count)
    return Planner(
        [pool(count, keep=keep)], lambda picks, _: Measured(lengths[picks.rows]), PaddingCutter, seed, True
    ), lengths


def steps(planner, position, layout):
    """Each step's batches on all ranks, as (rows, repeated), with the position after it."""
    for leg in planner.legs(position, layout):
        for step in range(leg.first, leg.round.steps):
            batches = [leg.round.batches(rank, slice(step, step + 1)) for rank in range(layout.world_size)]
            yield [(picks.rows.tolist(), repeated.tolist()) for picks, repeated in batches], leg.position_after(step)


def holds(budget, lengths):
    longest = -(-max(lengths) // budget.pad_to_multiple) * budget.pad_to_multiple
    cost = longest + (longest**2 / budget.quadratic_frames if budget.quadratic_frames else 0)
    in_bucket = next((items for frames, items in budget.buckets if longest < frames), 0 if budget.buckets else 1e9)
    return len(lengths) <= min(budget.batch_size or 1e9, in_bucket) and len(lengths) * cost <= (
        budget.max_frames or 1e9
    )


def fresh_rows(batches):
    return [row for rows, repeated in batches for row, again in zip(rows, repeated, strict=True) if not again]


@settings(max_examples=300)
@given(SIZES, LAYOUTS, st.integers(0, 99), st.integers(1, 3))
def test_an_epoch_keeps_every_promise(count, layout, seed, keep):
    planner, lengths = planner_of(count, seed, keep)
    fitting = [row for row in range(0, count, keep) if holds(layout.budget, [lengths[row]])]
    epoch = list(steps(planner, Position(), layout))
    batches = [batch for step, _ in epoch for batch in step]
    assert all(rows and holds(layout.budget, lengths[rows]) for rows, _ in batches)
    assert sorted(fresh_rows(batches)) == fitting
    assert len(epoch) == planner.epoch_steps(Position(), layout)
    assert len(epoch) % layout.steps_multiple == 0
    assert [after.epoch for _, after in epoch] == [0] * (len(epoch) - 1) + [1] * bool(epoch)
    assert sum(sum(repeated) for _, repeated in batches) < layout.world_size * layout.steps_multiple


@given(st.integers(1, 40), LAYOUTS, st.integers(0, 99))
def test_repeats_are_the_fewest_possible(count, layout, seed):
    planner, lengths = planner_of(count, seed)
    fitting = sorted((length for length in lengths if holds(layout.budget, [length])), reverse=True)
    fewest_batches, batch = 0, []
    for length in fitting:
        if batch and holds(layout.budget, [*batch, length]):
            batch.append(length)
        else:
            fewest_batches, batch = fewest_batches + 1, [length]
    unit = layout.world_size * layout.steps_multiple
    needed = max(-(-fewest_batches // unit) * unit - len(fitting), 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stream.plan.planner.RANK_SAMPLES", (5000, 5000))
        assert sum(sum(again) for step, _ in steps(planner, Position(), layout) for _, again in step) == needed


@pytest.mark.parametrize("count", [700, 701, 706])
def test_earlier_rounds_add_no_repeats(count):
    epoch = steps(planner_of(count, 0)[0], Position(), Batching(7, Budget(batch_size=1)))
    assert sum(sum(again) for step, _ in epoch for _, again in step) == -count % 7


@given(SIZES, LAYOUTS, st.integers(0, 99), st.floats(0, 1))
def test_resuming_gives_the_same_steps(count, layout, seed, share):
    planner, _ = planner_of(count, seed)
    epoch = list(steps(planner, Position(), layout))
    for stop in {int(share * (len(epoch) - 1)), 1, len(epoch) - 1} & set(range(1, len(epoch))):
        position = epoch[stop - 1][1]
        assert list(steps(planner, position, layout)) == epoch[stop:]
        assert (position.step, planner.epoch_steps(position, layout)) == (stop, len(epoch))


@settings(max_examples=150)
@example(1, [(Batching(1, Budget(200), steps_multiple=3), 1)], 1, 0)
@given(SIZES, st.lists(st.tuples(LAYOUTS, st.integers(0, 6)), max_size=12), st.integers(1, 9), st.integers(0, 99))
def test_any_changes_of_layout_miss_and_repeat_nothing(count, changes, last_world_size, seed):
    planner, lengths = planner_of(count, seed)
    lengths //= 3  # So that everything fits every budget.
    lengths += 1
    position, seen, taken = Position(), [], 0
    for layout, most in [*changes, (Batching(last_world_size, Budget(200)), None)]:
        for batches, after in islice(steps(planner, position, layout), 0 if position.epoch else most):
            assert all(rows and holds(layout.budget, lengths[rows]) for rows, _ in batches)
            position, seen, taken = after, seen + fresh_rows(batches), taken + 1
            assert position.step in (taken, 0)
    assert sorted(seen) == list(range(count))
    # Where a change leaves nothing but the repeats of a padded step, the last layout has no step to take.
    assert position == Position(epoch=1) or (position.attempts and position.attempts[-1].layout != layout)


@given(st.integers(1, 900), st.integers(1, 5), st.integers(0, 99))
def test_largest_first_starts_each_rank_on_its_rounds_largest(count, world_size, seed):
    planner, _ = planner_of(count, seed)
    for leg in planner.legs(Position(), Batching(world_size, Budget(500), largest_first=True)):
        assert (leg.round.padded_frames[:, 0] == leg.round.padded_frames.max(axis=1)).all()


@given(st.integers(1, 9000), st.floats(0.05, 3.5), st.integers(0, 99))
def test_a_source_sampled_up_or_down_is_covered_evenly(count, ratio, seed):
    quota = max(round(count * ratio), 1)
    total, keys = Counter(), set()
    for epoch in range(min(-(-count // quota) + 1, 25)):
        order = EpochOrder([pool(count, quota)], seed, epoch, True)
        picks = order.picks(0, len(order))
        assert len(picks) == quota
        assert set(Counter(picks.rows.tolist()).values()) <= {quota // count, -(-quota // count)}
        total.update(picks.rows.tolist())
        keys.update(picks.keys.tolist())
        assert max(total.values()) - min(total[row] for row in range(count)) <= 1
    assert len(keys) == total.total(), "every repeat has draws of its own"


def test_seeds_and_epochs_are_not_interchangeable():
    orders = [EpochOrder([pool(500)], seed, epoch, True).picks(0, 500) for seed, epoch in [(0, 0), (0, 1), (1, 0)]]
    assert len({tuple(picks.rows) for picks in orders}) == 3


def test_draws_are_uniform_and_independent():
    random = Random(keys_for(np.arange(100_000), key_of(0)))
    one, other = random.uniform("one"), random.uniform("other")
    assert np.histogram(one, 10, (0, 1))[0] == pytest.approx([10_000] * 10, rel=0.04)
    assert abs(np.corrcoef([one[1:], other[1:], one[:-1]])[0, 1:]).max() < 0.01


def test_quotas():
    def of(weights, by_hours=False, epoch_samples=None, epoch_hours=None):
        sizes = {"epoch_samples": epoch_samples, "epoch_hours": epoch_hours}
        return quotas([900, 100], [3600.0, 1200.0], weights, by_hours=by_hours, **sizes)

    assert of(None) == [900, 100]
    assert of(None, epoch_samples=50) == [45, 5]
    assert of([1, 1]) == [500, 500]
    assert of([1, 0]) == [900, 0]
    assert of([1, 1], by_hours=True, epoch_hours=2) == [900, 300]
    assert of([1000, 1], epoch_samples=10) == [9, 1]
