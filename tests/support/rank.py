"""One rank under torchrun. The all-reduce in each step would hang or fail if ranks disagreed on their steps."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch.distributed as distributed

import stream

distributed.init_process_group("gloo", timeout=timedelta(seconds=200))
recipe = stream.CodecLM(prompt_prob=0.5, stretch_prob=0.3, prompt_stretch_prob=0.2)
loader = stream.Loader(sys.argv[1], recipe, max_frames=400, num_workers=1, device="cpu")
epochs = [[], []]
for epoch in epochs:
    for batch in loader:
        frames = batch["y_lens"].sum()
        distributed.all_reduce(frames)
        assert frames == batch["global_frames"]
        facts = {"padded": batch["y"][:, 0].numel(), "speed": batch["speed"].tolist()}
        epoch.append(facts | {key: batch[key] for key in ("ids", "prompt_ids")})
Path(sys.argv[2], f"{distributed.get_rank()}.json").write_text(json.dumps(epochs))
distributed.destroy_process_group()
