"""The state of a `stream.Dataset`: where one of the workers that take an epoch's steps in turn stands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from shardwriter.errors import UsageError
from stream.catalog.table import digest
from stream.plan.position import Position
from stream.run.run import Run
from stream.run.state import Count, Identity, load_state, save_state


class _State(msgspec.Struct):
    epoch: Count
    skip: Count
    workers: Count
    layout: str
    loader: dict[str, Any]


@dataclass(frozen=True)
class Bookmark:
    """The next batch is `skip` steps after `position`, which is in a later epoch once `epoch` is over.

    `workers` is 0 in the trainer's own process.
    """

    epoch: int
    position: Position
    skip: int
    workers: int

    @property
    def is_over(self) -> bool:
        return self.position.epoch != self.epoch

    def has_batches_left(self, run: Run) -> bool:
        return not self.is_over and run.epoch_steps(self.position) > self.position.step + self.skip


def save_bookmark(bookmark: Bookmark, run: Run, identity: Identity) -> dict[str, Any]:
    loader = save_state(identity, bookmark.position)
    return msgspec.structs.asdict(_State(bookmark.epoch, bookmark.skip, bookmark.workers, digest(run.layout), loader))


def load_bookmark(given: Mapping[str, Any], run: Run) -> Bookmark:
    try:
        state = msgspec.convert(given, _State)
    except msgspec.ValidationError as error:
        raise UsageError(f"This is not a stream.Dataset's state: {error}. Pass what state_dict() returned.") from None
    _, position = load_state(run, state.loader, allow_new_data=False)
    # Each worker stopped at another step, and each would deal what is left in another way.
    if state.workers > 1 and state.layout != digest(run.layout):
        raise UsageError(
            f"This state was saved by {state.workers} workers of a DataLoader under another world size or budget. "
            "Resume with those. The state of a stream.Loader resumes under any."
        )
    return Bookmark(state.epoch, position, state.skip, state.workers)
