import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy

import stream
from shardwriter.errors import UsageError
from tests.support.batches import ids, loader, ranks
from tests.support.launch import on_ranks, srun, torchrun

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


@pytest.mark.parametrize("launcher", [elastic, slurm])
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


class Parallel(Recorder):
    def configure_model(self):
        pass


def fit_one_batch_on_both(data):
    model, strategy = Parallel(loader(data, batch_size=20)), ModelParallelStrategy(1, 2)
    trainer = lightning.Trainer(
        max_epochs=1, accelerator="cpu", devices=2, strategy=strategy, enable_checkpointing=False, **QUIET
    )
    trainer.fit(model)
    return [id for *_, own in model.seen for id in own]


def test_tensor_parallel_ranks_get_the_same_batches(small):
    assert on_ranks(2, fit_one_batch_on_both, small, launcher=elastic) == [ids(loader(small, batch_size=20))] * 2


class Bare(Recorder):
    def train_dataloader(self):
        return self.batches


class Validating(Recorder):
    def validation_step(self, batch):
        self.seen.append(("validation", batch["ids"]))


def test_a_bare_loader_is_refused_for_training_but_not_for_validation(small):
    def trainer():
        options = {"enable_checkpointing": False, "num_sanity_val_steps": 0}
        return lightning.Trainer(max_epochs=1, accelerator="cpu", **options, **QUIET)

    with pytest.raises(UsageError, match="LightningBatches"):
        trainer().fit(Bare(loader(small)))
    trainer().fit(model := Validating(loader(small)), val_dataloaders=loader(small, shuffle=False))
    assert [id for kind, *own in model.seen if kind == "validation" for id in own[0]] == ids(
        loader(small, shuffle=False)
    )
