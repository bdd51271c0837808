"""Every way of wrapping a loader gives each sample once, or an error that names the right way."""

import accelerate
import pytest
import torch
import transformers
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import stream
from shardwriter.errors import UsageError
from tests.stream.trainers.models import Model, arguments
from tests.support.batches import assert_refused, ids, loader, ranks
from tests.support.launch import join, on_ranks

RIGHT_WAY = r"stream\.hf\.Trainer"


class Wrapper(IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        for batch in self.start():
            yield {"y": batch["y"], "y_lens": batch["y_lens"]}

    def start(self):
        return iter(self.batches)


def under_accelerate(data, dispatch):
    config = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
    ways = [(loader(data), {}), (stream.Dataset(data), {}), (stream.Dataset(data), {"num_workers": 1})]
    if not dispatch:  # There, only rank 0 would come to the loader within the wrapper.
        ways += [(Wrapper(loader(data)), {}), (Wrapper(stream.Dataset(data)), {"num_workers": 1})]
        ways += [(Wrapper(stream.Dataset(data)), {"num_workers": 1, "multiprocessing_context": "forkserver"})]
    for batches, options in ways:
        prepared = accelerator.prepare(DataLoader(batches, batch_size=None if dispatch else 1, **options))
        assert_refused(prepared, RIGHT_WAY)
    return ids(accelerator.prepare(loader(data, batch_size=8)))


@pytest.mark.parametrize("dispatch", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_accelerate_may_not_deal_the_batches_again(small, dispatch):
    assert on_ranks(2, under_accelerate, small, dispatch) == [ids(one) for one in ranks(small, None, 2, batch_size=8)]


def under_the_stock_trainer(data, out):
    def overriding(base, batches):
        class Overriding(base):
            def get_train_dataloader(self):
                return batches

        return Overriding(Model(), arguments(out))

    trainers = [
        lambda: transformers.Trainer(Model(), arguments(out), train_dataset=loader(data)),
        lambda: transformers.Trainer(Model(), arguments(out), train_dataset=stream.Dataset(data)),
        lambda: stream.hf.Trainer(Model(), arguments(out), train_dataset=stream.Dataset(data)),
        lambda: overriding(transformers.Trainer, loader(data)),
        lambda: overriding(transformers.Trainer, DataLoader(stream.Dataset(data), batch_size=None)),
        lambda: overriding(stream.hf.Trainer, loader(data)),
    ]
    for trainer in trainers:
        with pytest.raises(UsageError, match=RIGHT_WAY):
            trainer().train()
    with pytest.raises(UsageError, match=RIGHT_WAY):
        transformers.Trainer(Model(), arguments(out), eval_dataset=loader(data)).evaluate()


def test_the_stock_trainer_is_refused_however_it_gets_the_batches(small, tmp_path):
    assert on_ranks(2, under_the_stock_trainer, small, tmp_path) == [None, None]


def within_a_callback(data, out):
    seen = []

    class Listening(transformers.TrainerCallback):
        def on_train_end(self, *_, **__):
            seen.extend(ids(loader(data)))

    rows = [{"y": torch.ones(2, 3, dtype=torch.int64), "y_lens": 3}] * 2
    transformers.Trainer(Model(), arguments(out), train_dataset=rows, callbacks=[Listening()]).train()
    return seen


def test_a_loop_of_the_users_own_may_run_within_a_callback(small, tmp_path):
    assert on_ranks(1, within_a_callback, small, tmp_path) == [ids(loader(small))]


def in_workers(data, workers, context):
    join()
    for kind in (DataLoader, StatefulDataLoader):
        batches = kind(loader(data), batch_size=None, num_workers=workers, multiprocessing_context=context)
        assert_refused(batches, r"Each worker.*num_workers=.*stream\.Dataset")
    return ids(DataLoader(loader(data, batch_size=8), batch_size=None))


@pytest.mark.parametrize(("workers", "context"), [(2, None), pytest.param(1, "forkserver", marks=pytest.mark.soak)])
def test_a_dataloaders_workers_may_not_each_run_the_loader(small, workers, context):
    shares = [ids(one) for one in ranks(small, None, 2, batch_size=8)]
    assert on_ranks(2, in_workers, small, workers, context) == shares


def accelerated(data, checkpoint, resumes):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    batches = loader(data, stream.CodecLM(prompt_prob=0.5), max_frames=6000, steps_multiple=2)
    torch.manual_seed(0)
    model = Model(dropout=0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=batches.total_steps(2) // 2)
    model, optimizer = accelerator.prepare(model, optimizer)
    accelerator.register_for_checkpointing(batches, schedule)
    if resumes:
        accelerator.load_state(checkpoint)
    steps = []
    while batches.epoch < 2:
        for batch in batches:
            with accelerator.accumulate(model):
                loss = model(batch["y"], batch["y_lens"])["loss"]
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                schedule.step()
            steps.append({"ids": batch["ids"], "loss": loss.item()})
            if len(steps) == 4 and not resumes:
                accelerator.save_state(checkpoint)
    assert schedule.get_last_lr() == [0]
    return steps


def test_a_loop_under_plain_accelerate_resumes_exactly(small, tmp_path):
    whole = on_ranks(2, accelerated, small, tmp_path, False)
    assert sorted(ids(whole[0] + whole[1])) == sorted([f"u{n}" for n in range(120)] * 2)
    assert on_ranks(2, accelerated, small, tmp_path, True) == [steps[4:] for steps in whole]
