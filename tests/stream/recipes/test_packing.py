"""Packed rows: the plan's promises, and a real model's loss."""

from itertools import islice, pairwise

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import stream
from stream import TokenLM, UsageError
from stream.plan.budget import Budget
from stream.plan.planner import Planner
from stream.plan.position import Batching, Position
from stream.plan.round import Measured
from stream.recipes.packing.cutter import PackingCutter
from tests.stream.cases.tokens import small_tokenizer
from tests.stream.plan.test_plan import SIZES, fresh_rows, pool, steps
from tests.stream.recipes.test_token_lm import END, SAID, items
from tests.stream.trainers.models import arguments
from tests.support.batches import ids, loader, ranks
from tests.support.datasets import pack_coded
from tests.support.token_models import SMALL, seeded_llama

WIDTH = 100
LAYOUTS = st.builds(
    Batching, st.integers(1, 9), st.builds(Budget, st.integers(WIDTH, 700)), st.sampled_from([1, 1, 3]), st.booleans()
)
EVERYTHING = "{loss}{bos}{text}{start}{audio}{end}{/loss}"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pack_coded(SAID.values(), tmp_path_factory.mktemp("said"))


@pytest.fixture
def recipe(request):
    return lambda **changes: TokenLM(tokenizer=small_tokenizer(request.getfixturevalue), **changes)


def planner_of(lengths, width=WIDTH):
    def measure(picks, _):
        return Measured(lengths[picks.rows])

    return Planner([pool(len(lengths))], measure, lambda budget: PackingCutter(budget, width), 0, True)


def rows_needed(lengths):
    rows, room = 0, 0
    for length in lengths:
        rows, room = (rows, room - length) if length <= room else (rows + 1, WIDTH - length)
    return rows


@pytest.mark.usefixtures("short_rounds")
@settings(max_examples=100)
@given(SIZES, st.lists(st.tuples(LAYOUTS, st.integers(0, 6)), max_size=4), LAYOUTS, st.integers(1, 120))
def test_each_item_comes_once_and_whole_through_any_changes_of_layout(count, changes, last, longest):
    lengths = np.random.default_rng(count).integers(1, longest + 1, count)
    planner, position, seen = planner_of(lengths), Position(), []
    for layout, most in [*changes, (last, None)]:
        for batches, after in islice(steps(planner, position, layout), 0 if position.epoch else most):
            assert all(0 < rows_needed(lengths[rows]) <= layout.budget.max_frames // WIDTH for rows, _ in batches)
            position, seen = after, seen + fresh_rows(batches)
    assert sorted(seen) == np.flatnonzero(lengths <= WIDTH).tolist()


@pytest.mark.parametrize("rate", [50, 82, 100])
def test_rows_are_all_but_full(rate):
    seconds = np.clip(np.random.default_rng(0).lognormal(1.9, 0.6, 20_000), 1, 30)
    lengths = (seconds * (rate + 3.5) + 8).astype(np.int64)
    for rows in (1, 2, 4, 8):
        taken = planner_of(lengths, 4096).epoch_steps(Position(), Batching(7, Budget(rows * 4096)))
        least = lengths.sum() / (7 * rows * 4096)
        print(f"{rate} audio tokens a second, {rows} rows: {least / taken:.1%} real tokens")
        # Of 8 rows, a rank has so few batches that the last alone can cost more than 1%.
        assert least / taken >= 0.99 if rows < 8 else taken == np.ceil(least)


@pytest.mark.soak
def test_seven_ranks_get_full_rows(large, recipe):
    loaders = ranks(
        large, recipe(template="{start}{loss}{audio}{end}{/loss}", codebooks=1, pack_to=4096), 7, max_frames=8192
    )
    seen, real, size = [], 0, 0
    for step in zip(*loaders, strict=True):
        tokens = sum(int((batch["input_ids"] != 0).sum()) for batch in step)
        assert {batch["global_frames"] for batch in step} == {tokens}
        seen, real, size = seen + ids(step), real + tokens, size + sum(batch["input_ids"].numel() for batch in step)
    assert len(seen) == len(set(seen)) == 20_000
    assert real / size >= 0.99


def test_the_boundaries_are_those_of_the_items(data, recipe):
    for batch in loader(data, recipe(pack_to=512, template=EVERYTHING), max_frames=1600):
        assert batch["input_ids"].shape == batch["labels"].shape == batch["position_ids"].shape == (3, 512)
        assert "attention_mask" not in batch
        edges, positions = batch["cu_seq_lens_q"].tolist(), batch["position_ids"].ravel().tolist()
        assert (batch["cu_seq_lens_k"].dtype, batch["cu_seq_lens_k"].tolist()) == (torch.int32, edges)
        assert positions == [place for start, stop in pairwise(edges) for place in range(stop - start)]
        assert batch["max_length_q"] == batch["max_length_k"] == max(positions) + 1 == batch["lengths"].max()
        spans = list(zip(batch["offsets"].tolist(), (batch["offsets"] + batch["lengths"]).tolist(), strict=True))
        assert spans == sorted(spans)
        assert {0, 512, 1024, 1536} <= set(edges)
        assert set(spans) <= set(pairwise(edges))
        assert all(labels == [-100, *own[1:]] and own[-1] == END for *_, own, labels in items([batch]))
        assert (batch["labels"] != -100).sum() == batch["global_frames"] - len(spans)


def test_a_run_goes_on_with_other_ranks_and_rows(data, recipe):
    packed = recipe(pack_to=512, prompt_prob=0.5)
    before = ranks(data, packed, 3, max_frames=512)
    seen = [batch for one in before for batch in islice(one, 3)]
    seen += [batch for one in ranks(data, packed, 2, before[0].state_dict(), max_frames=1024) for batch in one]
    assert sorted(items(seen)) == sorted(items(loader(data, packed)))


@pytest.mark.parametrize("option", [{"batch_size": 2}, {"quadratic_frames": 9}, {"pad_to_multiple": 100}])
def test_limits_that_packing_cant_keep_are_refused(data, recipe, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        loader(data, recipe(pack_to=512), max_frames=1024, **option)


@pytest.mark.parametrize("template", [None, EVERYTHING])
@torch.no_grad()
def test_a_llama_has_the_same_loss_packed(data, recipe, template):
    model, options = seeded_llama(END + 1), {"epoch_samples": 8, "max_frames": 3072}
    (padded,), (packed,) = (loader(data, recipe(template=template, pack_to=n), **options) for n in (None, 1024))
    alone = [(torch.tensor([own]), torch.tensor([labels])) for *_, own, labels in items([padded])]
    counts = [int((labels[0, 1:] != -100).sum()) for _, labels in alone]
    expected = np.average([model(own, labels=labels).loss for own, labels in alone], weights=counts)
    assert sorted(packed["ids"]) == sorted(padded["ids"])
    assert model(**TokenLM.inputs(padded)).loss == pytest.approx(expected, rel=1e-6)
    assert model(**TokenLM.inputs(packed)).loss == pytest.approx(expected, rel=1e-6)
    assert model(**TokenLM.inputs(packed) | {"use_cache": True}).loss != pytest.approx(expected, rel=1e-5)


@pytest.mark.soak
def test_the_trainer_has_the_same_losses_packed(data, recipe, tmp_path):
    def losses(pack_to):
        def batches(**options):
            return loader(data, recipe(pack_to=pack_to), epoch_samples=8, max_frames=3072, **options)

        model, passed = seeded_llama(END + 1), []
        model.register_forward_pre_hook(lambda _, __, inputs: passed.append(inputs.keys()), with_kwargs=True)
        settings = arguments(tmp_path, num_train_epochs=3, logging_steps=1, learning_rate=0.01)
        trainer = stream.hf.Trainer(model, settings, train_dataset=batches(), eval_dataset=batches(shuffle=False))
        model.config.use_cache = True  # As it stays in transformers 4.
        trainer.train()
        assert all(("cu_seq_lens_q" in keys) == bool(pack_to) for keys in passed)
        return [*(log["loss"] for log in trainer.state.log_history if "loss" in log), trainer.evaluate()["eval_loss"]]

    unpacked = losses(None)
    assert len(unpacked) == 4
    assert losses(1024) == pytest.approx(unpacked, rel=2e-5)


@pytest.mark.parametrize(
    "config",
    [
        transformers.BloomConfig(vocab_size=END + 1, hidden_size=64, n_layer=1, n_head=2),
        transformers.MambaConfig(vocab_size=END + 1, hidden_size=16, num_hidden_layers=1, initializer_range=0.3),
    ],
    ids=lambda config: config.model_type,
)
def test_the_trainer_refuses_a_model_whose_items_see_each_other(data, recipe, config, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    batches = loader(data, recipe(pack_to=512), max_frames=512)
    with pytest.raises(UsageError, match="doesn't keep the items of a packed row apart"):
        stream.hf.Trainer(model, arguments(tmp_path, max_steps=1), train_dataset=batches).train()
    with pytest.raises(UsageError, match="doesn't keep"):
        stream.hf.check_packing(model.to(torch.bfloat16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "mixtral"])
def test_a_model_that_keeps_items_apart_passes(kind, dtype):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, vocab_size=99, **SMALL)
    )
    stream.hf.check_packing(model.to(dtype))
    assert all(module.training for module in model.modules())
