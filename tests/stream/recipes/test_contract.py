"""What every recipe promises. A recipe joins by adding a case to tests/stream/cases."""

import json
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch

from tests.stream.augmented_cases import augmented_cases
from tests.stream.cases import all_cases
from tests.support.augmenting import NOISES
from tests.support.batches import assert_same_batches, ids
from tests.support.devices import default_of

CASES = all_cases()
WORLD_SIZE = 3

pytestmark = [pytest.mark.usefixtures("short_rounds"), pytest.mark.filterwarnings("ignore:This DataLoader will create")]
_epochs = {}


@pytest.fixture(params=[*CASES, *augmented_cases()], ids=lambda case: case.name)
def case(request):
    return request.param


@pytest.fixture
def open_rank(case, request):
    """A rank's loader, with the stretch on wherever there is one."""
    return partial(case.loader, request.getfixturevalue, stretched=True, world_size=WORLD_SIZE)


@pytest.fixture
def epoch(case, open_rank):
    """Each rank's batches."""
    if case.name not in _epochs:
        _epochs[case.name] = [list(open_rank(rank=rank)) for rank in range(WORLD_SIZE)]
    return _epochs[case.name]


def flat(epoch):
    return [batch for batches in epoch for batch in batches]


def test_all_ranks_take_the_steps_that_they_announce(open_rank, epoch):
    steps = len(open_rank(rank=1))
    assert steps >= 2
    assert [[batch["step"] for batch in batches] for batches in epoch] == [list(range(steps))] * WORLD_SIZE


def test_each_sample_of_the_corpus_comes_once(case, request, epoch):
    corpora = case.corpora(request.getfixturevalue)
    packed = [(source, utterance.id) for source, corpus in enumerate(corpora) for utterance in corpus]
    seen = [pair for batch in flat(epoch) for pair in zip(batch["source"].tolist(), batch["ids"], strict=True)]
    assert len(packed) >= 12
    assert sorted(seen) == sorted(packed)
    for batch in flat(epoch):
        assert batch["ids"] == [id for id in batch["ids"][:: case.rows_per_sample] for _ in range(case.rows_per_sample)]
    assert not any(batch["repeated"].any() for batch in flat(epoch))


def test_the_budget_holds_and_the_plan_knew_the_lengths(case, epoch):
    for batch in flat(epoch):
        padded = batch[case.padded]
        assert len(batch["ids"]) == len(batch["source"]) == len(batch["repeated"])
        assert len(padded) == (case.max_frames // padded.shape[-1] if case.packed else len(batch["ids"]))
        assert len(padded) * padded.shape[-1] <= case.max_frames
        assert not case.lengths or 0 < batch[case.lengths].max() <= padded.shape[-1]
    for step in zip(*epoch, strict=True) if case.lengths else ():
        assert {batch["global_frames"] for batch in step} == {sum(int(batch[case.lengths].sum()) for batch in step)}


def test_batches_hold_only_tensors_and_json_values(epoch):
    for batch in flat(epoch):
        plain = {key: value for key, value in batch.items() if not isinstance(value, torch.Tensor)}
        assert json.loads(json.dumps(plain)) == plain
        assert all(batch[key].isfinite().all() for key in batch.keys() - plain.keys())


def test_a_resume_is_exact(case, open_rank, epoch):
    interrupted, resumed = open_rank(rank=2), open_rank(rank=2)
    before = list(islice(interrupted, len(epoch[2]) // 2))
    resumed.load_state_dict(json.loads(json.dumps(interrupted.state_dict())))
    assert_same_batches([*before, *resumed], epoch[2], exact=not case.reencodes)
    assert resumed.epoch == 1


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_never_change_a_batch(case, open_rank, epoch, workers):
    assert_same_batches(open_rank(rank=0, num_workers=workers), epoch[0], exact=not case.reencodes)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_trainers_default_device_never_changes_a_batch(case, open_rank, epoch, workers):
    with default_of("meta"):
        batches = list(open_rank(rank=0, num_workers=workers))
    assert_same_batches(batches, epoch[0], exact=not case.reencodes)


@pytest.mark.parametrize("case", augmented_cases(), ids=lambda case: case.name)
def test_a_batch_says_what_was_drawn_for_each_item(open_rank, epoch):
    recipe = open_rank(rank=0).recipe
    for argument in filter(lambda name: getattr(recipe, name, ()), ("augment", "prompt_augment")):
        kinds = ("reverb", "noise", "speed", "gain", "bandlimit", "dropout")
        applied = torch.stack([torch.cat([one[f"{argument}/{n}/applied"] for one in flat(epoch)]) for n in kinds])
        assert applied.any()
        for batch in flat(epoch):
            assert {len(value) for key, value in batch.items() if key.startswith(argument)} == {len(batch["ids"])}
            named = np.array(batch[f"{argument}/noise/id"], object)
            assert np.array_equal(np.isin(named, list(NOISES)), batch[f"{argument}/noise/applied"])


@pytest.mark.parametrize("case", [case for case in CASES if case.stretch], ids=lambda case: case.name)
def test_a_stretch_changes_the_length_by_its_speed(case, request, epoch):
    def targets(batches):
        for batch in batches:
            frames = batch.get("audio_frames", batch[case.lengths]) - batch.get("y_sep_token_position", 0)
            yield from zip(batch["ids"], frames.tolist(), batch["speed"].tolist(), strict=True)

    unstretched = list(case.loader(request.getfixturevalue))
    plain = {id: frames for id, frames, _ in targets(unstretched)}
    assert sorted(ids(unstretched)) == sorted(ids(flat(epoch)))
    assert any(speed != 1 for *_, speed in targets(flat(epoch)))
    for id, frames, speed in targets(flat(epoch)):
        assert frames == plain[id] if speed == 1 else abs(frames - plain[id] / speed) <= 2
