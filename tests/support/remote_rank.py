"""One rank under torchrun, fed by servers. Rank 0 kills one of them in mid-epoch.

Arguments: the folder for results, the doomed server's process id, the step at which it dies, and the servers' URLs.
"""

import json
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as distributed

import stream

folder, doomed, fatal_step, *urls = sys.argv[1:]
distributed.init_process_group("gloo", timeout=timedelta(seconds=200))
loader = stream.Loader.remote(urls, device="cpu")
weight = torch.zeros((), requires_grad=True)
steps, seen = len(loader), []
for batch in loader:
    (weight * batch["y_lens"].sum()).backward()
    distributed.all_reduce(weight.grad)  # It would hang or differ if the ranks disagreed on their steps.
    assert weight.grad == batch["global_frames"]
    weight.grad = None
    seen.append(batch["ids"])
    if loader.rank == 0 and batch["step"] == int(fatal_step):
        os.kill(int(doomed), signal.SIGKILL)
result = {"steps": steps, "ids": seen, "failovers": loader.stats()["failovers"], "state": loader.state_dict()}
Path(folder, f"{loader.rank}.json").write_text(json.dumps(result))
distributed.destroy_process_group()
