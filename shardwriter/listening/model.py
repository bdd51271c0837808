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


def in_batches(batches: Sequence[list[int]], run: Callable[[list[int]], Sequence[_Result]]) -> list[_Result]:
    """`run` gives a result for each place of a batch. They come back in the order of the places."""
    results = {place: result for batch in batches for place, result in zip(batch, run(batch), strict=True)}
    return [results[place] for place in sorted(results)]
