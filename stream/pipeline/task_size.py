"""Cheap batches go to a worker several at a time, or the trip would cost more than the work."""

from collections import Counter


class TaskSize:
    """How many batches the next task gets, so that it stays within these limits. The batches don't depend on it."""

    def __init__(self, most_batches: int, most_seconds: float) -> None:
        self.batches = 1
        self._most_batches, self._most_nanoseconds = most_batches, most_seconds * 1e9

    def adapt(self, tally: Counter[str], size: int, most_bytes: int) -> None:
        """To some batches that took `size` bytes."""
        spent = sum(amount for name, amount in tally.items() if name.startswith("nanoseconds/"))
        room = min(most_bytes / max(size, 1), self._most_nanoseconds / max(spent, 1)) * tally["batches"]
        # It grows slowly, since one cheap batch says little about the next.
        self.batches = max(min(int(room), 2 * self.batches, self._most_batches), 1)
