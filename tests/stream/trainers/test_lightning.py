import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

import stream
from shardwriter.errors import UsageError
from tests.support.batches import ids, loader, ranks
from tests.support.launch import on_ranks, spawn, srun, torchrun

EPOCHS = 4
QUIET = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self, batches):
        super().__init__()
        self.weight, self.batches, self.seen = torch.nn.Parameter(torch.zeros(())), batches, []

    def train_dataloader(self):
        return stream.LightningBatches(self.batches, self.trainer)

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch["epoch"], batch["ids"]))
        return self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {}], ids=["each step", "each epoch"])
def test_every_checkpoint_resumes_exactly(small, tmp_path, when):
    def new_loader():
        return loader(small, stream.CodecLM(prompt_prob=0.5), max_frames=2300, where="speaker == 's0' and duration < 7")

    def train(callbacks=(), checkpoint=None):
        trainer = lightning.Trainer(
            max_epochs=EPOCHS,
            accelerator="cpu",
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            **QUIET,
        )
        trainer.fit(model := Recorder(new_loader()), ckpt_path=checkpoint)
        return model.seen

    plain = new_loader()
    epochs = [[(epoch, epoch, batch["ids"]) for batch in plain] for epoch in range(EPOCHS)]
    lengths, expected = [len(epoch) for epoch in epochs], [step for epoch in epochs for step in epoch]
    assert lengths not in (sorted(lengths), sorted(lengths, reverse=True)), "epochs must both grow and shrink"
    assert train([ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)]) == expected
    checkpoints = sorted(tmp_path.iterdir())
    assert len(checkpoints) == (len(expected) if when else EPOCHS)
    for checkpoint in checkpoints:
        assert train(checkpoint=checkpoint) == expected[int(checkpoint.stem.removeprefix("step=")) :], checkpoint.name


PROMPTED = stream.CodecLM(prompt_prob=0.5)


def elastic(rank, size):
    return torchrun(rank, size) | {"TORCHELASTIC_RUN_ID": "test", "GROUP_RANK": 0}


def slurm(rank, size):
    return srun(rank, size) | {
        "SLURM_NTASKS_PER_NODE": size,
        "SLURM_NODEID": 0,
        "SLURM_JOB_NAME": "train",
        "SLURM_NODELIST": "127.0.0.1",
    }


def fit(data, folder, devices, checkpoint=None):
    model = Recorder(loader(data, PROMPTED, max_frames=5000))  # Before Lightning has joined the ranks.
    saving = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=5)
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", devices=devices, strategy="ddp", callbacks=[saving], **QUIET
    )
    trainer.fit(model, ckpt_path=checkpoint)
    return model.seen


def each_sample(runs):
    return sorted((epoch, id) for run in runs for _, epoch, own in run for id in own)


@pytest.mark.parametrize("launcher", [elastic, pytest.param(slurm, marks=pytest.mark.soak)])
def test_on_two_ranks_each_sample_comes_once_an_epoch_and_a_checkpoint_resumes(small, tmp_path, launcher):
    whole = on_ranks(2, fit, small, tmp_path / "whole", 2, launcher=launcher)
    for seen, plain in zip(whole, ranks(small, PROMPTED, 2, max_frames=5000), strict=True):
        assert seen == [(epoch, epoch, batch["ids"]) for epoch in range(3) for batch in plain]
    assert each_sample(whole) == sorted((epoch, f"u{n}") for epoch in range(3) for n in range(120))
    checkpoint = tmp_path / "whole/step=15.ckpt"
    assert on_ranks(2, fit, small, tmp_path / "two", 2, checkpoint, launcher=launcher) == [run[15:] for run in whole]
    for size in (1, 3):
        resumed = on_ranks(size, fit, small, tmp_path / str(size), size, checkpoint, launcher=launcher)
        assert each_sample([run[:15] for run in whole] + resumed) == each_sample(whole)


class Validating(Recorder):
    def __init__(self, batches):
        super().__init__(batches)
        self.validated = []

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated += batch["ids"]


class Parallel(Validating):
    def configure_model(self):
        pass


def fit_one_batch_on_both(data):
    model, strategy = Parallel(loader(data, batch_size=20)), ModelParallelStrategy(1, 2)
    trainer = lightning.Trainer(
        max_epochs=1, accelerator="cpu", devices=2, strategy=strategy, enable_checkpointing=False, **QUIET
    )
    trainer.fit(model, val_dataloaders=loader(data, batch_size=20))
    return [id for *_, own in model.seen for id in own], model.validated


def test_tensor_parallel_ranks_get_the_same_batches(small):
    whole = ids(loader(small, batch_size=20))
    assert on_ranks(2, fit_one_batch_on_both, small, launcher=elastic) == [(whole, whole)] * 2


class Telling(Recorder):
    def on_train_end(self):
        torch.save(self.seen, f"{self.trainer.default_root_dir}/seen{self.global_rank}")


def fit_by_forking(data, folder):
    trainer = new_trainer(devices=2, strategy="ddp_fork", default_root_dir=folder)
    trainer.fit(Telling(None), stream.LightningBatches(loader(data, batch_size=10), trainer))


def test_ranks_that_lightning_starts_late_get_their_own_shares(small, tmp_path):
    on_ranks(1, fit_by_forking, small, tmp_path, launcher=spawn)
    runs = [torch.load(tmp_path / f"seen{rank}") for rank in range(2)]
    assert each_sample(runs) == sorted((epoch, f"u{n}") for epoch in range(2) for n in range(120))


def new_trainer(callbacks=(), **options):
    usual = {"max_epochs": 2, "accelerator": "cpu", "enable_checkpointing": bool(callbacks)}
    return lightning.Trainer(callbacks=list(callbacks), **(usual | options), **QUIET)


def two_epochs(data, batch_size=20):
    plain = loader(data, batch_size=batch_size)
    return [(epoch, epoch, batch["ids"]) for epoch in range(2) for batch in plain]


class Estimating(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches > 0
        return super().configure_optimizers()

    def on_train_start(self):
        assert len(self.train_dataloader()) > 0


class Stopping(lightning.Callback):
    def __init__(self, step, fails=False):
        self.step, self.fails = step, fails

    def on_train_batch_start(self, trainer, *_):
        if self.fails and trainer.global_step == self.step:
            raise MemoryError

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = not self.fails and trainer.global_step == self.step


@pytest.mark.parametrize("kind", [Recorder, pytest.param(Estimating, marks=pytest.mark.soak)])
@pytest.mark.parametrize("step", [3, 6, 8])
@pytest.mark.parametrize("ending", ["max_steps", "asked to", "saved afterwards", "exception"])
def test_a_run_that_stopped_early_resumes_where_it_stopped(small, tmp_path, kind, step, ending):
    first, last = kind(loader(small, batch_size=20)), ModelCheckpoint(tmp_path, save_last=True)
    if ending == "exception":
        with pytest.raises(MemoryError):
            new_trainer([Stopping(step, fails=True), OnExceptionCheckpoint(tmp_path, "last")]).fit(first)
    else:
        trainer = new_trainer([last], max_steps=step) if ending == "max_steps" else new_trainer([Stopping(step), last])
        trainer.fit(first)
        if ending == "saved afterwards":
            trainer.save_checkpoint(tmp_path / "last.ckpt")
    whole = two_epochs(small)
    assert first.seen == whole[:step]
    for batch_size in (20, 5):
        new_trainer().fit(resumed := kind(loader(small, batch_size=batch_size)), ckpt_path=tmp_path / "last.ckpt")
        assert each_sample([first.seen, resumed.seen]) == each_sample([whole])
        assert batch_size != 20 or resumed.seen == whole[step:]


def test_a_limited_epoch_is_not_taken_up_again(small, tmp_path):
    first = Recorder(loader(small, batch_size=20))
    new_trainer([ModelCheckpoint(tmp_path, save_last=True)], max_epochs=1, limit_train_batches=2).fit(first)
    resumed = Recorder(loader(small, batch_size=20))
    new_trainer(limit_train_batches=2).fit(resumed, ckpt_path=tmp_path / "last.ckpt")
    assert first.seen + resumed.seen == [step for number, step in enumerate(two_epochs(small)) if number % 6 < 2]


@pytest.mark.parametrize("use", ["a look", "another fit", "lr_find"])
def test_batches_that_went_elsewhere_come_again(small, tmp_path, use):
    model, trainer = Recorder(loader(small, batch_size=20)), new_trainer(default_root_dir=tmp_path)
    if use == "a look":
        next(iter(model.batches))
    elif use == "another fit":
        new_trainer().fit(model)
    else:
        Tuner(trainer).lr_find(model, num_training=9, update_attr=False, early_stop_threshold=None)
    model.seen.clear()
    trainer.fit(model)
    assert model.seen == two_epochs(small)


class Given(Recorder):
    """`batches` makes what `train_dataloader` returns."""

    def train_dataloader(self):
        return self.batches(self.trainer)


def twice(batches):
    for batch in batches:
        yield from (batch, batch)


class Wrapping(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        yield from self.batches


def test_ways_that_would_cut_epochs_short_are_refused(small):
    class Both(Given):
        def training_step(self, batch):
            return self.weight

    def wrapped(trainer, batch_size=20):
        return stream.LightningBatches(loader(small, batch_size=batch_size), trainer)

    for batches, words in [
        (lambda _: loader(small), "LightningBatches"),
        (lambda _: Wrapping(loader(small)), "LightningBatches"),
        (lambda _: DataLoader(stream.Dataset(small), batch_size=None), "Build a stream.Loader"),
        (lambda trainer: stream.LightningBatches(stream.Dataset(small), trainer), "takes a stream.Loader"),
        (lambda trainer: stream.LightningBatches(loader(small).compose(twice), trainer), "more batches than it takes"),
        (lambda trainer: [wrapped(trainer), wrapped(trainer, 60)], "one stream.Loader all of the datasets"),
    ]:
        with pytest.raises(UsageError, match=words):
            new_trainer().fit(Both(batches))
    trainer = new_trainer()
    with pytest.raises(UsageError, match=r"return the stream\.Loader itself"):
        trainer.validate(Validating(None), wrapped(trainer))
    del trainer.fit_loop._combined_loader_states_to_load
    with pytest.raises(UsageError, match=r"Upgrade it to 2\.2"):
        wrapped(trainer)


def test_a_shuffling_stage_and_a_dataset_that_is_reloaded_give_whole_epochs(small):
    dataset, shuffled = stream.Dataset(small, batch_size=20), loader(small, batch_size=20).shuffle(3)

    def reloaded(trainer):
        dataset.set_epoch(trainer.current_epoch)
        return DataLoader(dataset, batch_size=None)

    for batches in (reloaded, lambda trainer: stream.LightningBatches(shuffled, trainer)):
        new_trainer(reload_dataloaders_every_n_epochs=1).fit(model := Given(batches))
        assert sorted(model.seen) == sorted(two_epochs(small))


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_validation_is_whole_after_the_sanity_check(small, shuffle):
    model = Validating(loader(small, batch_size=60))
    new_trainer().fit(model, val_dataloaders=loader(small, batch_size=20, shuffle=shuffle))
    assert sorted(model.validated) == sorted([f"u{n}" for n in range(120)] * 2)
