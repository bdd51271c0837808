import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import stream
from tests.support.batches import loader

EPOCHS = 4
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
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
        trainer = lightning.Trainer(
            max_epochs=EPOCHS,
            accelerator="cpu",
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            **quiet,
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
