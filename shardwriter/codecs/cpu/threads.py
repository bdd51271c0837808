"""Sharing work among as many threads as torch is allowed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Task = TypeVar("Task")


def in_threads(work: Callable[[Task], None], tasks: Sequence[Task]) -> None:
    """The threads end with the call, so a fork finds none."""
    count = min(torch.get_num_threads(), len(tasks))
    if count <= 1:
        for task in tasks:
            work(task)
        return
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, tasks))


def row_spans(rows: int, least: int = 24) -> list[slice]:
    """One span for each thread, unless that leaves a thread fewer than `least` rows."""
    size = max(-(-rows // torch.get_num_threads()), least)
    return [slice(start, start + size) for start in range(0, rows, size)]
