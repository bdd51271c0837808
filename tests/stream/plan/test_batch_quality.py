"""Padding, fill, balance and variety on 20,000 utterances."""

import numpy as np
import pytest

from stream import CodecLM
from tests.support.batches import ids, ranks

BUDGET = 20_000


@pytest.mark.parametrize("world_size", [4, 7])
def test_batches_are_full_even_and_varied(large, world_size):
    epochs = [list(one) for one in ranks(large, CodecLM(prompt_prob=0.5), world_size, max_frames=BUDGET)]
    assert sorted(ids(batch for epoch in epochs for batch in epoch)) == sorted(f"u{n}" for n in range(20_000))
    frames, sizes, longest = np.moveaxis(
        np.array([[(batch["y_lens"].sum(), *batch["y"].shape[::2]) for batch in epoch] for epoch in epochs]), 2, 0
    )
    assert (sizes * longest).max() <= BUDGET
    assert frames.sum(0).tolist() == [batch["global_frames"] for batch in epochs[0]]
    padding, fill = (1 - frames / (sizes * longest)).mean(), frames.mean() / BUDGET
    imbalance = (longest.max(0) / longest.mean(0)).mean()

    random = np.random.default_rng(0)
    ours = sum(len({int(id[1:]) // 50 for id in batch["ids"]}) for epoch in epochs for batch in epoch)
    shuffled = sum(len(set(random.choice(20_000, size, replace=False) // 50)) for size in sizes.ravel())
    print(f"padding {padding:.2%}, fill {fill:.2%}, imbalance {imbalance:.3f}, speakers {ours / shuffled:.1%}")
    assert padding <= 0.02
    assert fill >= 0.93
    assert imbalance <= 1.05
    assert ours >= 0.9 * shuffled
