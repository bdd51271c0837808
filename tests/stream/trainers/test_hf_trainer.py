import inspect
import json
import os
import signal
from collections import Counter

import pytest
import torch
import transformers

import stream
from shardwriter.errors import UsageError
from tests.stream.trainers.models import Model, arguments
from tests.support.batches import ids, loader, ranks
from tests.support.datasets import coded_corpus, pack_coded
from tests.support.launch import on_ranks
from tests.support.servers import remote, serving

PROMPTED = stream.CodecLM(prompt_prob=0.5)
BUDGET = {"max_frames": 5000}
EVERY_ID = [f"u{n}" for n in range(120)]


class Recording(transformers.Trainer):
    """Another's subclass, to put the mixin before."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.steps = []

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        output = model(inputs["y"], inputs["y_lens"])
        if model.training:
            facts = {key: inputs[key] for key in ("ids", "prompt_ids", "epoch")}
            self.steps.append(facts | {"loss": output["loss"].item(), "update": self.state.global_step})
        return (output["loss"], output) if return_outputs else output["loss"]


class Mixed(stream.hf.TrainerMixin, Recording):
    pass


class Watcher(transformers.TrainerCallback):
    def __init__(self, kill_at):
        self.kill_at, self.epoch_ends = kill_at, []

    def on_substep_end(self, args, state, control, **_):
        if state.global_step == self.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_epoch_end(self, args, state, control, **_):
        self.epoch_ends.append(state.epoch)


def train(data, out, changes=None, checkpoint=None, kill_at=None, **options):
    usual = {"num_train_epochs": 3, "gradient_accumulation_steps": 2, "remove_unused_columns": False}
    settings = arguments(out, **(usual | {"logging_steps": 1} | (changes or {})))
    torch.manual_seed(0)
    watcher, batches = Watcher(kill_at), loader(data, PROMPTED, **BUDGET).map(dict)
    trainer = Mixed(Model(), settings, train_dataset=batches, callbacks=[watcher])
    trainer.train(checkpoint, **options)
    assert trainer.state.global_step == trainer.state.max_steps
    assert settings.ignore_data_skip == (changes or {}).get("ignore_data_skip", False)
    return {
        "steps": trainer.steps,
        "logged": [(line["step"], line["loss"]) for line in trainer.state.log_history if "loss" in line],
        "epoch_ends": watcher.epoch_ends,
        "weights": [weight.tolist() for weight in trainer.model.parameters()],
    }


def after(update, run):
    return [step for step in run["steps"] if step["update"] >= update]


def seen(runs, first=0, stop=10**9):
    steps = [step for run in runs for step in run["steps"] if first <= step["update"] < stop]
    return Counter((step["epoch"], id) for step in steps for id in step["ids"])


THREE_EPOCHS = Counter((epoch, id) for epoch in range(3) for id in EVERY_ID)


@pytest.fixture(scope="module")
def unbroken(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    return out, on_ranks(2, train, small, out, {"save_strategy": "steps", "save_steps": 1})


def updates_by_epoch(run):
    return list(Counter(step["epoch"] for step in run["steps"][::2]).values())


def test_three_epochs_see_each_sample_three_times(small, unbroken):
    _, runs = unbroken
    assert seen(runs) == THREE_EPOCHS
    assert max(updates_by_epoch(runs[0])) > updates_by_epoch(runs[0])[0], "a later epoch must outgrow the first"
    for run, plain in zip(runs, ranks(small, PROMPTED, 2, steps_multiple=2, **BUDGET), strict=True):
        expected = [(batch["ids"], batch["prompt_ids"]) for _ in range(3) for batch in plain]
        assert [(step["ids"], step["prompt_ids"]) for step in run["steps"]] == expected
        assert any(prompt for _, prompts in expected for prompt in prompts)
        assert [step["update"] for step in run["steps"]] == [number // 2 for number in range(plain.total_steps(3))]
        assert run["epoch_ends"] == [1, 2, 3]
    assert runs[0]["weights"] == runs[1]["weights"]


def test_killed_in_mid_epoch_it_resumes_with_the_losses_of_an_unbroken_run(small, unbroken, tmp_path):
    _, whole = unbroken
    saved_at = updates_by_epoch(whole[0])[0] + 2
    changes = {"save_strategy": "steps", "save_steps": saved_at, "restore_callback_states_from_checkpoint": True}
    on_ranks(2, train, small, tmp_path, changes, None, saved_at + 1, killed=True)
    for resumed, expected in zip(on_ranks(2, train, small, tmp_path, changes, True), whole, strict=True):
        assert resumed["steps"] == after(saved_at, expected)
        assert (resumed["logged"], resumed["weights"]) == (expected["logged"], expected["weights"])
        assert resumed["epoch_ends"] == [2, 3]


def resume_each(data, out, checkpoints):
    return [train(data, out, None, str(checkpoint)) for checkpoint in checkpoints]


@pytest.mark.soak
def test_checkpoints_at_an_epochs_edges_resume_exactly(small, unbroken, tmp_path):
    out, whole = unbroken
    lengths = updates_by_epoch(whole[0])
    updates = [lengths[0] - 1, lengths[0], lengths[0] + 1, sum(lengths) - 1, sum(lengths)]
    results = on_ranks(2, resume_each, small, tmp_path, [out / f"checkpoint-{update}" for update in updates])
    for own, expected in zip(results, whole, strict=True):
        for update, resumed in zip(updates, own, strict=True):
            assert (resumed["steps"], resumed["weights"]) == (after(update, expected), expected["weights"])


@pytest.mark.parametrize(("world_size", "accumulation"), [(1, 2), (3, 3)])
def test_on_another_world_size_it_misses_and_repeats_nothing(small, unbroken, tmp_path, world_size, accumulation):
    out, whole = unbroken
    changes = {"gradient_accumulation_steps": accumulation}
    resumed = on_ranks(world_size, train, small, tmp_path, changes, str(out / "checkpoint-3"))
    assert seen(whole, stop=3) + seen(resumed) == THREE_EPOCHS
    assert set(Counter(step["update"] for step in resumed[0]["steps"]).values()) == {accumulation}
    assert resumed[0]["epoch_ends"] == [1, 2, 3]


def other_lengths(data, out):
    by_epoch = train(data, out, {"save_strategy": "epoch"})
    first = str(out / f"checkpoint-{updates_by_epoch(by_epoch)[0]}")
    again = train(data, out / "again", None, first)
    return by_epoch, again, train(data, out, {"max_steps": 20}), train(data, out, {"num_train_epochs": 1.5})


def test_epoch_checkpoints_max_steps_and_half_epochs(small, tmp_path):
    ((whole, resumed, counted, half),) = on_ranks(1, other_lengths, small, tmp_path)
    first, second, _ = updates_by_epoch(whole)
    assert resumed["steps"] == after(first, whole)
    assert first < 20 < sum(updates_by_epoch(whole))
    assert ids(counted["steps"]) == ids(whole["steps"][:40])
    assert ids(half["steps"]) == ids(whole["steps"][: 2 * (first + (second + 1) // 2)])


def changed_checkpoints(data, out):
    train(data, out, {"num_train_epochs": 1, "save_strategy": "steps", "save_steps": 2})
    checkpoint, two_epochs = out / "checkpoint-2", {"num_train_epochs": 2}
    pack_coded(coded_corpus(10, 1, prefix="new"), data, append=True)
    with pytest.raises(UsageError, match="allow_new_data=True"):
        train(data, out, two_epochs, str(checkpoint))
    grown = train(data, out, two_epochs, str(checkpoint), allow_new_data=True)
    state = json.loads((checkpoint / "trainer_state.json").read_text())
    del state["stateful_callbacks"]["LoaderPosition"]
    (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    with pytest.raises(UsageError, match=r"holds no loader's position.*ignore_data_skip=True"):
        train(data, out, two_epochs, str(checkpoint))
    return grown, train(data, out, two_epochs | {"ignore_data_skip": True}, str(checkpoint))


def test_a_checkpoint_of_other_data_or_without_a_position_needs_the_users_word(tmp_path):
    data = pack_coded(coded_corpus(40, 2), tmp_path / "data")
    before = ids(list(loader(data, PROMPTED, steps_multiple=2, **BUDGET))[:4])
    ((grown, restarted),) = on_ranks(1, changed_checkpoints, data, tmp_path / "out")
    old, new = EVERY_ID[:40], [f"new{n}" for n in range(10)]
    assert seen([grown]) == Counter([(0, id) for id in old if id not in before] + [(1, id) for id in old + new])
    assert seen([restarted]) == Counter((epoch, id) for epoch in range(2) for id in old + new)


class Looking(transformers.TrainerCallback):
    def on_train_begin(self, *_, train_dataloader, **__):
        next(iter(train_dataloader))

    on_epoch_begin = on_epoch_end = on_train_begin

    def on_evaluate(self, args, state, control, eval_dataloader, **_):
        if state.is_world_process_zero:
            next(iter(eval_dataloader))


def watched(data, out):
    settings = arguments(out, eval_strategy="epoch", remove_unused_columns=False)
    training = loader(data, batch_size=10).with_length(3, silent=True)
    validation = loader(data).map(with_labels)
    trainer = Mixed(Model(), settings, train_dataset=training, eval_dataset=validation, callbacks=[Looking()])
    trainer.train()
    return {"steps": trainer.steps}


def test_callbacks_may_look_at_batches(small, tmp_path):
    assert seen(on_ranks(2, watched, small, tmp_path)) == THREE_EPOCHS


def first_positions(data, out):
    looked_at, placed = loader(data, batch_size=10), loader(data, batch_size=10)
    next(iter(looked_at))
    next(iter(placed))
    placed.set_epoch(1)
    trainers = [
        Mixed(Model(), arguments(out, num_train_epochs=2, remove_unused_columns=False), train_dataset=batches)
        for batches in (looked_at, placed)
    ]
    for trainer in trainers:
        trainer.train()
    return [ids(trainer.steps) for trainer in trainers]


def test_a_batch_that_was_looked_at_is_not_lost_and_a_chosen_epoch_stands(small, tmp_path):
    plain = loader(small, batch_size=10)
    first, second = ids(plain), ids(plain)
    assert on_ranks(1, first_positions, small, tmp_path) == [[first + second, second]]


def misused(data, out):
    def new(**options):
        return loader(data, batch_size=10, **options)

    shared = new()
    for batches, words in [
        (new().shuffle(4), "drops, joins, splits or holds back"),
        (new().select(lambda batch: batch["step"] != 5), "drops, joins"),
        (new().slice(3), "drops, joins"),
        (new().repeat(2), r"without \.repeat"),
        (new(shuffle=False), "shuffle=False is for validation"),
        (new(world_size=1), r"world_size=1, but the trainer makes this process rank \d of 2"),
        (shared, "second stream.Loader"),
    ]:
        settings = arguments(out, eval_strategy="steps", eval_steps=2 if batches is shared else 1000)
        with pytest.raises(UsageError, match=words):
            stream.hf.Trainer(Model(), settings, train_dataset=batches, eval_dataset=shared.map(dict)).train()


def test_loaders_that_would_go_wrong_are_refused(small, tmp_path):
    assert on_ranks(2, misused, small, tmp_path) == [None, None]


def with_labels(batch):
    return batch | {"labels": torch.tensor([int(id[1:]) for id in batch["ids"]])}


def evaluated(data, out, options):
    def new():
        return loader(data, **options).map(with_labels)

    def metrics(prediction):
        return {"count": len(prediction.label_ids), "losses": len(prediction.losses)}

    def running_metrics(prediction, compute_result):
        so_far.extend(prediction.label_ids.tolist())
        return {"count": len(so_far)} if compute_result else None

    torch.manual_seed(0)
    model, so_far = Model(), []
    settings = arguments(out, include_for_metrics=["loss"])
    trainer = stream.hf.Trainer(model, settings, eval_dataset={"dev": new()}, compute_metrics=metrics)
    first, second, predicted = trainer.evaluate(), trainer.evaluate(), trainer.predict(new())
    assert first["eval_dev_loss"] == second["eval_dev_loss"]
    assert settings.per_device_eval_batch_size == 8
    running = stream.hf.Trainer(model, arguments(out, batch_eval_metrics=True), compute_metrics=running_metrics)
    return first | running.evaluate(new()), predicted.label_ids.tolist(), predicted.predictions.tolist()


@pytest.mark.parametrize(
    ("samples", "options"),
    [(7, {"batch_size": 1, "shuffle": False}), (30, {"max_frames": 3000})],
    ids=["repeats", "ragged"],
)
def test_evaluation_counts_each_sample_once(tmp_path, samples, options):
    corpus = coded_corpus(samples, 2)
    data = pack_coded(corpus, tmp_path / "data")
    repeats = sum(batch["repeated"].sum() for one in ranks(data, None, 2, **options) for batch in one)
    assert repeats == samples % 2
    torch.manual_seed(0)
    model, codes = Model().eval(), [torch.from_numpy(utterance.codes) for utterance in corpus]
    losses = [model(own[None], [own.shape[1]])["loss"].item() for own in codes]
    for metrics, labels, predictions in on_ranks(2, evaluated, data, tmp_path, options):
        assert metrics["eval_dev_loss"] == pytest.approx(sum(losses) / samples, rel=1e-6)
        assert metrics["eval_dev_count"] == metrics["eval_dev_losses"] == metrics["eval_count"] == samples
        assert sorted(labels) == list(range(samples))
        for label, row in zip(labels, predictions, strict=True):
            assert row[: codes[label].shape[1]] == codes[label][0].tolist()


def as_tokens(batch):
    tokens = batch["y"][:, 0, :40] % 64
    return {"input_ids": tokens, "labels": tokens, "ids": batch["ids"]}


def language_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))


def train_language_model(data, out):
    settings = arguments(
        out, num_train_epochs=2, gradient_accumulation_steps=2, eval_strategy="epoch", eval_on_start=True
    )
    training, validation = (loader(data, batch_size=1, shuffle=shuffle).map(as_tokens) for shuffle in (True, False))
    trainer = stream.hf.Trainer(language_model(), settings, train_dataset=training, eval_dataset=validation)
    trainer.train()
    return [(line["epoch"], line["eval_loss"]) for line in trainer.state.log_history if "eval_loss" in line]


def test_a_library_model_learns_and_its_evaluation_loss_is_the_mean_over_samples(tmp_path):
    corpus = coded_corpus(7, 2)
    tokens = torch.stack([torch.from_numpy(utterance.codes[0, :40] % 64) for utterance in corpus])
    for history in on_ranks(2, train_language_model, pack_coded(corpus, tmp_path / "data"), tmp_path):
        epochs, losses = zip(*history, strict=True)
        assert epochs == (0, 1, 2)
        assert losses[0] == pytest.approx(language_model()(tokens, labels=tokens).loss.item(), rel=1e-5)
        assert losses[0] > losses[1] > losses[2]


def train_remotely(url, out):
    def trainer(**changes):
        settings = arguments(out, remove_unused_columns=False, save_strategy="steps", save_steps=2, **changes)
        return Mixed(Model(), settings, train_dataset=remote(url))

    with pytest.raises(UsageError, match="steps_multiple = 3 in their run file"):
        trainer(gradient_accumulation_steps=3).train()
    whole, resumed = (trainer(gradient_accumulation_steps=2) for _ in range(2))
    whole.train()
    resumed.train(str(out / "checkpoint-2"))
    assert resumed.steps == whole.steps[4:]
    return {"steps": whole.steps}


def test_it_trains_and_resumes_on_a_remote_loader(small, tmp_path):
    with serving(small, PROMPTED, steps_multiple=2, **BUDGET) as server:
        assert seen(on_ranks(2, train_remotely, server.url, tmp_path)) == THREE_EPOCHS


class Parallel(stream.hf.Trainer):
    """accelerate shards no tensors on CPUs, so both ranks hold the whole model. Their losses are the same."""

    def get_tp_size(self):
        return 2


def train_in_parallel(data, out):
    training, validation = (loader(data, batch_size=1, shuffle=shuffle).map(as_tokens) for shuffle in (True, False))
    settings = arguments(out, num_train_epochs=1)
    trainer = Parallel(language_model(), settings, train_dataset=training, eval_dataset=validation)
    loss = trainer.evaluate()["eval_loss"]
    return loss, len(trainer.predict(validation).label_ids), trainer.train().global_step, training.world_size


def test_tensor_parallel_ranks_get_the_same_batches_and_count_them_once(tmp_path):
    corpus = coded_corpus(7, 2)
    tokens = torch.stack([torch.from_numpy(utterance.codes[0, :40] % 64) for utterance in corpus])
    results = on_ranks(2, train_in_parallel, pack_coded(corpus, tmp_path / "data"), tmp_path)
    assert results == [(pytest.approx(language_model()(tokens, labels=tokens).loss.item(), rel=1e-5), 7, 7, 1)] * 2


def test_it_has_the_signature_of_the_stock_trainer():
    assert inspect.signature(stream.hf.Trainer) == inspect.signature(transformers.Trainer)
