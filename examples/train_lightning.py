"""The same training under Lightning, whose checkpoints then hold the loader's state.

Usage: python -m examples.train_lightning RUN.toml CHECKPOINTS
"""

from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import stream
from examples.tiny_model import TinyCodecLM, parse_arguments


class Training(lightning.LightningModule):
    def __init__(self, run_file: str) -> None:
        super().__init__()
        self.run_file = run_file

    def setup(self, stage: str) -> None:
        # Here, and not in __init__, since only now is the device known.
        self.loader = stream.Loader.from_file(self.run_file, device=self.trainer.strategy.root_device)
        torch.manual_seed(0)
        self.model = TinyCodecLM(self.loader)

    def train_dataloader(self) -> stream.LightningBatches:
        return stream.LightningBatches(self.loader, self.trainer)

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        loss: torch.Tensor = self.model(batch) * self.trainer.world_size
        mean = self.trainer.strategy.reduce(loss.detach().clone())
        self.print(f"epoch {batch['epoch']} step {batch['step']} loss {float(mean):.6f}", flush=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-2)


def main() -> None:
    arguments = parse_arguments()
    trainer = lightning.Trainer(
        max_epochs=arguments.epochs,
        callbacks=[ModelCheckpoint(arguments.checkpoints, every_n_train_steps=arguments.save_every, save_last=True)],
        logger=False,
        enable_progress_bar=False,
    )
    last = Path(arguments.checkpoints, "last.ckpt")
    trainer.fit(Training(arguments.run_file), ckpt_path=last if last.exists() else None)


if __name__ == "__main__":
    main()
