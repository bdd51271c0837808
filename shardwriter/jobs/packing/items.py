"""An input, from the spool to the process that prepares it."""

import pickle
from dataclasses import dataclass
from typing import NamedTuple

from shardwriter.utterance import Utterance


@dataclass(frozen=True)
class Placed:
    """An utterance with its place in the dataset.

    Attributes:
        number: Its row in the spool.
        order: Rises through a speaker's utterances in recording order.
        recording_key: Shared by the spans of one audio file; None for a whole file.
    """

    utterance: Utterance
    number: int
    recording_key: str | None
    run: int
    order: int


class Spooled(NamedTuple):
    """An item on its way to the process that unpickles it. `size` is an estimate of its stored bytes."""

    pickled: bytes
    size: int
    number: int
    shard: int = 0
    run: int = 0
    order: int = 0

    def item(self) -> Placed:
        utterance, key = pickle.loads(self.pickled)
        return Placed(utterance, self.number, key, self.run, self.order)
