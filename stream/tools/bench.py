"""`shardstream bench`: one rank's throughput, where its time goes, and what to change."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import count
from typing import Any

import torch
from loky import cpu_count

from shardwriter.storage.urls import is_remote
from stream.loader import Loader
from stream.pipeline.stats import STAGES
from stream.run.options import as_sources

_WORKERS_STAGES = ("read", "decode", "stretch", "augment", "encode", "collate")
_NEGLIGIBLE_WAIT = 0.02
# Sending a batch from a worker costs the trainer about this much, so a quicker batch is best made in place.
_HANDOVER_SECONDS = 0.002
_NO_WORKERS = "Keep num_workers=0: a batch is made in about the time that it takes to receive one from a worker."
_MORE_WORKERS = "Raise num_workers to {to}; this machine has {cores} cores for all of its ranks."
_ELSEWHERE = "make the batches on other machines, with `shardstream serve`"
_ADVICE = {
    "plan": "Planning runs beside the batches, once for each round. Measure for longer, with --seconds.",
    "download": "Bring the data nearer, or set keep_cache=true with a cache_size that holds it.",
    "remote read": "Steps read from the store, past the cache. Raise cache_size to what `shardstream plan` says.",
    "read": "Unless the files are in memory already, more workers let more reads wait at once, and an SSD helps.",
    "decode": f"Ask for the stored sample rate, which needs no resampling, or {_ELSEWHERE}.",
    "stretch": f"Lower stretch_prob, keep to stretch_method='wsola', or {_ELSEWHERE}.",
    "augment": f"Lower the prob of the slowest transform, or {_ELSEWHERE}.",
    "encode": f"Encode on a GPU with device='cuda', lower stretch_prob or a transform's prob, or {_ELSEWHERE}.",
    "gpu encode": f"Lower stretch_prob or a transform's prob, or {_ELSEWHERE}.",
    "collate": f"Raise the budget, since part of the cost is for each batch, or {_ELSEWHERE}.",
    "transfer": "Raise the budget, since part of the cost is for each batch.",
    "handover": "Batches are slow to come from the workers. Raise the budget, and check that cores are free for them.",
    "needless handover": "Batches take longer to come from the workers than to make. Try num_workers=0.",
    "epoch start": "Epochs are short, and each starts with no batch ready. Set persistent_workers=true, "
    "or make them longer with epoch_hours.",
}


def bench_report(arguments: Mapping[str, Any], seconds: float, step_seconds: float) -> dict[str, Any]:
    """`arguments` are the loader's. The clock starts after the first batch, and each batch is followed by a sleep."""
    began = time.perf_counter()
    arguments = {"rank": 0, "world_size": 1, **arguments}
    with closing(Loader(**arguments)) as loader:
        batches = (batch for _ in count() for batch in loader)
        next(batches)
        first, before = time.perf_counter(), loader.stats()
        slept, starting = _consume(batches, loader.device, first + seconds, step_seconds)
        elapsed = time.perf_counter() - first
        done = {name: value - before.get(name, 0) for name, value in loader.stats().items()}
    stages = {stage: done[f"seconds/{stage}"] / done["batches"] for stage in STAGES}
    wait, workers = (elapsed - slept) / done["batches"], arguments.get("num_workers", 0)
    urls = [source.url for source in as_sources(arguments["data"])]
    urls += [other.url for other in loader.recipe.other_datasets.values()]
    remote = any(is_remote(os.fspath(url)) for url in urls)
    on_gpu = loader.device.type == "cuda"
    bottleneck, advice = diagnose(stages, wait, step_seconds, workers, remote, on_gpu, starting / done["batches"])
    return {
        "first_batch_seconds": first - began,
        **{f"{name}_per_second": done[name] / elapsed for name in ("batches", "samples", "bytes")},
        "times_real_time": done["hours"] * 3600 / elapsed,
        "wait_share": 1 - slept / elapsed,
        "num_workers": workers,
        "device": str(loader.device),
        "stage_ms": {stage: 1000 * value for stage, value in stages.items()},
        "transform_ms": {
            name: 1000 * done[f"{name}/seconds"] / done["batches"] for name in loader.recipe.transform_prefixes.values()
        },
        "bottleneck": bottleneck,
        "advice": advice,
    }


def _consume(
    batches: Iterator[Mapping[str, Any]], device: torch.device, deadline: float, step_seconds: float
) -> tuple[float, float]:
    """The seconds slept, and those waited between epochs: for each one's last batch and the next one's first."""
    slept = starting = previous = 0.0
    while True:
        before = time.perf_counter()
        if step_seconds:
            time.sleep(step_seconds)
            slept += time.perf_counter() - before
        asked = time.perf_counter()
        step = next(batches)["step"]
        waited = time.perf_counter() - asked
        starting, previous = (starting + previous + waited, 0.0) if step == 0 else (starting, waited)
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()  # Or only the queueing would be timed.
        if time.perf_counter() >= deadline:
            return slept, starting


def diagnose(
    stages: Mapping[str, float], wait: float, step: float, workers: int, remote: bool, on_gpu: bool, starting: float
) -> tuple[str | None, list[str]]:
    """The stage that the trainer waits for most, and what to change. Times are seconds for one batch.

    `starting` is the part of `wait` that lay between epochs.
    """
    if wait <= _NEGLIGIBLE_WAIT * (wait + step):
        return None, ["Nothing: the loader keeps up with this step."]
    shared = [stage for stage in _WORKERS_STAGES if not (on_gpu and stage == "encode")]
    felt = {stage: value / max(workers, 1) if stage in shared else value for stage, value in stages.items()}
    making = sum(stages[stage] for stage in shared)
    if workers and starting > wait / 2 and making / workers < max(step, wait / 2):
        return "epoch start", [_ADVICE["epoch start"]]
    if (rest := wait - sum(felt.values())) > 0 and (workers or on_gpu):
        unseen = "encode" if on_gpu and stages["encode"] else "handover"
        felt[unseen] = felt.get(unseen, 0) + rest
    slowest = max(felt, key=felt.__getitem__)
    kinds = {"read": "remote " * remote, "encode": "gpu " * on_gpu, "handover": "needless " * (making < wait)}
    advice, cores = [_ADVICE[kinds.get(slowest, "") + slowest]], cpu_count()
    if slowest in shared and not workers and making < _HANDOVER_SECONDS:
        advice = [_NO_WORKERS]
    elif slowest in shared and workers < cores:
        needed = math.ceil(1.2 * making / step) if step else cores
        advice.insert(0, _MORE_WORKERS.format(to=min(max(needed, workers + 1), cores), cores=cores))
    return slowest, advice


def format_bench(report: Mapping[str, Any]) -> str:
    total = sum(report["stage_ms"].values()) or 1
    lines = [
        f"first batch  {report['first_batch_seconds']:.2f} s, "
        f"with {report['num_workers']} workers on {report['device']}",
        f"throughput   {report['batches_per_second']:,.1f} batches, {report['samples_per_second']:,.0f} samples and "
        f"{report['bytes_per_second'] / 1e6:,.1f} MB a second; {report['times_real_time']:,.0f}x real time",
        f"waiting      {report['wait_share']:.1%} of the time"
        + (" (give your step's length with --step-ms)" if report["wait_share"] == 1 else ""),
        "",
        "stage        ms a batch, summed over workers",
        *(
            f"{stage:<12} {ms:9.2f}  {'#' * round(30 * ms / total)}".rstrip()
            for stage, ms in report["stage_ms"].items()
        ),
        *(f"{'of augment':<12} {ms:9.2f}  {name}" for name, ms in report["transform_ms"].items()),
        "",
        f"bottleneck   {report['bottleneck'] or 'none'}",
        *(f"change       {line}" for line in report["advice"]),
    ]
    return "\n".join(lines)
