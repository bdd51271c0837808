"""What a job asks of a model, to run it in its workers or on its GPUs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from shardwriter.audio.decode import Wave

# Takes waves and a hint for each, such as its text. Gives a small result for each, in their order.
Listener = Callable[[list[Wave], list[Any]], list[Any]]
_Result = TypeVar("_Result")


class Model(Protocol):
    """Settings without weights, which are pickled to reach each process."""

    @property
    def sample_rate(self) -> int: ...

    def load(self, device: str) -> Listener: ...


def length_batches(lengths: Sequence[int], capacity: int, least_fill: float = 0) -> list[list[int]]:
    """Places, longest first. A batch's count x longest is within `capacity`, unless it has one item."""
    from shardwriter.codecs.ragged import length_sorted_groups  # It imports torch.

    return length_sorted_groups(lengths, capacity, least_fill)


def in_batches(batches: Sequence[list[int]], run: Callable[[list[int]], Sequence[_Result]]) -> list[_Result]:
    """`run` gives a result for each place of a batch. They come back in the order of the places."""
    results = {place: result for batch in batches for place, result in zip(batch, run(batch), strict=True)}
    return [results[place] for place in sorted(results)]
