"""Which share of a job's shards one command makes."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from shardwriter.errors import UsageError

PartChoice = str | tuple[int, int]

_MOST_PARTS = 1_000_000


class Part(NamedTuple):
    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def share(self, shards: Sequence[int]) -> Sequence[int]:
        return shards[self.number :: self.total]


WHOLE = Part(0, 1)


def parse_part(choice: PartChoice | None) -> Part | None:
    """From "I/N", (I, N), "auto" or "auto/N"."""
    if choice is None:
        return None
    text = "/".join(map(str, choice)) if isinstance(choice, tuple | list) else str(choice)
    found = re.fullmatch(r"\s*(?:([0-9]{1,9})\s*/\s*([0-9]{1,9})|auto(?:/([0-9]{1,9}))?)\s*", text)
    if not found:
        raise UsageError(f"--part takes I/N, such as 0/4, or auto or auto/N, not {choice!r}.")
    part = Part(int(found[1]), int(found[2])) if found[1] else _from_scheduler(int(found[3]) if found[3] else None)
    if not 0 <= part.number < part.total <= _MOST_PARTS:
        raise UsageError(f"There is no part {part}. In I/N, I counts from 0 to N - 1, and N is 1 to {_MOST_PARTS:,}.")
    return part


def _from_scheduler(total: int | None) -> Part:
    if (number := _variable("JOB_COMPLETION_INDEX")) is not None:
        total = _variable("JOB_COMPLETIONS") if total is None else total
        if total is None:
            raise UsageError(
                "Kubernetes tells a pod its index, but not the Job's completions. "
                "Give them as --part auto/N, or in the variable JOB_COMPLETIONS."
            )
        return Part(number, total)
    if (number := _variable("SLURM_ARRAY_TASK_ID")) is None:
        raise UsageError(
            "--part auto needs a Kubernetes Indexed Job or a SLURM array, but neither JOB_COMPLETION_INDEX nor "
            "SLURM_ARRAY_TASK_ID is set. Give --part I/N."
        )
    if total is not None:
        return Part(number, total)
    first, last, total = (_variable(f"SLURM_ARRAY_TASK_{name}") for name in ("MIN", "MAX", "COUNT"))
    first = first or 0
    if total is None or last not in (None, first + total - 1):
        raise UsageError(
            "This SLURM array has gaps or no count, so it doesn't show how many parts there are. Give --part auto/N."
        )
    return Part(number - first, total)


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not re.fullmatch(r"[0-9]{1,9}", text):
        raise UsageError(f"--part auto reads {name}, which must be a whole number, not {text!r}.")
    return int(text) if text else None
