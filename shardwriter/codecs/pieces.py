"""Running layers over one long item a piece at a time, with the results that the whole would give."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch

from shardwriter.codecs.ragged import Ragged

State = TypeVar("State")


def with_overlap(
    layers: Callable[[torch.Tensor], Ragged], pieces: Iterable[torch.Tensor], stride: int, margin: int
) -> Iterator[torch.Tensor]:
    """For convolutions. A cut spoils `margin` frames of output on each side, so those are made twice and kept once."""
    held, lead = None, 0
    for piece in pieces:
        if held is not None and (stop := len(held) // stride - margin) > lead + margin:
            yield layers(held).values[0, lead:stop]
            held, lead = held[(stop - margin) * stride :], margin
        held = piece if held is None else torch.cat((held, piece))
    if held is not None:
        yield layers(held).values[0, lead : -(-len(held) // stride)]


def with_state(
    layers: Callable[[Ragged, State | None], tuple[Ragged, State]], pieces: Iterable[torch.Tensor]
) -> Iterator[torch.Tensor]:
    """For causal layers that remember."""
    state = None
    for piece in pieces:
        result, state = layers(Ragged.of(piece), state)
        yield result.values[0]
