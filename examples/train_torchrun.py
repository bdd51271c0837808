"""Train with checkpoints. Run it again, on any number of ranks, and it goes on where it stopped.

Usage: torchrun --standalone --nproc-per-node 2 -m examples.train_torchrun RUN.toml CHECKPOINTS
"""

import gc
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel

import stream
from examples.tiny_model import TinyCodecLM, parse_arguments


def train() -> None:
    arguments = parse_arguments()
    loader = stream.Loader.from_file(arguments.run_file)
    if loader.device.type == "cuda":
        torch.cuda.set_device(loader.device)
    distributed.init_process_group("nccl" if loader.device.type == "cuda" else "gloo")
    torch.manual_seed(0)
    model = DistributedDataParallel(TinyCodecLM(loader).to(loader.device))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}

    checkpoint = Path(arguments.checkpoints, "last.pt")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location=loader.device).items():
            parts[name].load_state_dict(state)
        if loader.rank == 0:
            print(f"Going on from epoch {loader.epoch} of {arguments.epochs}, at step {loader.step}.", flush=True)

    for _ in range(loader.epoch, arguments.epochs):
        for batch in loader:
            share = model(batch)
            optimizer.zero_grad()
            (share * loader.world_size).backward()  # DDP averages over ranks, and the shares should add up.
            optimizer.step()
            loss = share.detach()
            distributed.all_reduce(loss)
            if loader.rank == 0:
                print(f"epoch {batch['epoch']} step {batch['step']} loss {loss.item():.6f}", flush=True)
                # The loader's state is the same on all ranks, so this one's is enough.
                if loader.step % arguments.save_every == 0:
                    torch.save(
                        {name: part.state_dict() for name, part in parts.items()}, checkpoint.with_suffix(".new")
                    )
                    checkpoint.with_suffix(".new").replace(checkpoint)


if __name__ == "__main__":
    train()
    # The process group's threads end only once the model has let go of it. One that outlives Python aborts the rank.
    gc.collect()
    distributed.destroy_process_group()
