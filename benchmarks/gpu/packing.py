"""`pack`, from FLAC files to a local dataset. Without a codec, it shows what the CPUs and the disk allow."""

import shutil
import time
from pathlib import Path

import shardwriter
from benchmarks.gpu.bench import CODECS, Bench
from benchmarks.gpu.figures import report

# The second job is sized to last this many of the bench's `seconds`. Twenty copies take some 12 GB of disk.
_LONGER, _MOST_COPIES = 20, 20
# A GPU makes whole shards, and even the first job should have enough for several.
_SHARD_SIZE = "100MB"


def measure(bench: Bench) -> None:
    """Starting the workers, loading the codec and the commit are all on the clock."""
    for codec in (*CODECS, None):
        label, weights = f"pack with {codec or 'no codec'}", bench.weights(codec) if codec else None
        elapsed = _timed_pack(bench, f"{label}, a first job", weights, 1)
        copies = min(max(int(_LONGER * bench.size.seconds / elapsed), 1), _MOST_COPIES)
        _timed_pack(bench, f"{label}, a second job", weights, copies)


def _timed_pack(bench: Bench, label: str, weights: Path | None, copies: int) -> float:
    out, utterances = bench.folder / "packed", list(bench.utterances(copies * bench.size.utterances))
    began, cpu = time.perf_counter(), time.process_time()
    summary = shardwriter.pack(
        utterances, out, codec=weights, device=bench.device.type, shard_size=_SHARD_SIZE, max_rejected=0
    )
    elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu
    shutil.rmtree(out)
    report(f"{label}: hours of speech", summary.seconds / 3600)
    report(f"{label}: times real time", summary.seconds / elapsed)
    report(f"{label}: cores that the main process uses", cpu / elapsed)
    return elapsed
