"""Running a benchmark in a process of its own, so that none inherits another's memory, threads or settings."""

import inspect
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any


def measure_apart(name: str, speech: Path, against: str | None = None, **sizes: Any) -> dict[str, float]:
    """A benchmark is given `speech` and `against` if it takes them."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, name, {"speech": speech, "against": against}, sizes).result()


def _measure(name: str, offered: dict[str, Any], sizes: dict[str, Any]) -> dict[str, float]:
    multiprocessing.set_start_method(None, force=True)  # Or a loader's workers would be spawned, as this was.
    measure = import_module(f"benchmarks.{name}").measure
    taken = {key: value for key, value in offered.items() if key in inspect.signature(measure).parameters}
    return dict(measure(**taken, **sizes))
