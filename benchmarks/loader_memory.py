"""A loader's memory as the data grows tenfold, and as epochs go by. Each case runs in a new process.

Usage: python -m benchmarks.loader_memory
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks import data
from benchmarks.turns import show
from stream import CodecLM, Loader

SAMPLES, EPOCHS, WARM_EPOCHS = 20_000, 200, 10


def _loader(dataset: Path, workers: int) -> Loader:
    recipe = CodecLM(prompt_prob=0.5)
    return Loader(dataset, recipe, max_frames=20_000, num_workers=workers, device="cpu")


def _megabytes() -> float:
    """Without the pages of files, such as torch's libraries, which the system can drop."""
    memory = psutil.Process().memory_info()
    return float(memory.rss - memory.shared) / 1e6  # type: ignore[attr-defined]  # Linux only.


def _peak(dataset: Path) -> tuple[float, float]:
    return _megabytes(), max(_megabytes() for _ in _loader(dataset, 0))


def _after_epochs(dataset: Path, warm_epochs: int, epochs: int) -> list[tuple[float, int]]:
    multiprocessing.set_start_method(None, force=True)  # Or each epoch's workers would be spawned, as this was.
    loader, marks = _loader(dataset, 2), []
    for epoch in range(1, epochs + 1):
        list(loader)
        if epoch in (warm_epochs, epochs):
            marks.append((_megabytes(), psutil.Process().num_fds()))
    return marks


def measure(samples: int = SAMPLES, warm_epochs: int = WARM_EPOCHS, epochs: int = EPOCHS) -> dict[str, float]:
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        counts, peaks = (samples, 10 * samples), []
        for count in counts:
            data.pack_coded(count, Path(folder, str(count)))
            peaks.append(fresh.submit(_peak, Path(folder, str(count))).result())
        data.pack_coded(200, Path(folder, "short"))
        marks = fresh.submit(_after_epochs, Path(folder, "short"), warm_epochs, epochs)
        (early, early_files), (late, late_files) = marks.result()
    return {
        "memory: MB after the imports": peaks[0][0],
        **{f"memory: peak MB with {count:,} samples": peak for count, (_, peak) in zip(counts, peaks, strict=True)},
        "memory: ratio at 10 times the data": peaks[1][1] / peaks[0][1],
        "memory: further bytes for each further sample": 1e6 * (peaks[1][1] - peaks[0][1]) / (counts[1] - counts[0]),
        f"memory: after {epochs} epochs / after {warm_epochs}": late / early,
        f"open files: after {epochs} epochs / after {warm_epochs}": late_files / early_files,
    }


if __name__ == "__main__":
    show(measure())
