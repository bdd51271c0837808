"""What a job did."""

from dataclasses import dataclass, field

from shardwriter.common.counts import describe_counts


@dataclass(frozen=True)
class Summary:
    """Of the samples that this job stored. The dicts count by reason, and `seconds` is the speech's length."""

    url: str
    samples: int
    seconds: float
    shards: int
    rejected: dict[str, int]
    rejected_path: str
    without_phonemes: dict[str, int]
    without_word_ends: dict[str, int]
    notes: list[str]
    elapsed_seconds: float

    @property
    def hours(self) -> float:
        return self.seconds / 3600

    def __str__(self) -> str:
        lacking = {"phonemes": self.without_phonemes, "word ends": self.without_word_ends}
        lines = [
            f"Packed {self.samples:,} samples, {self.hours:,.3f} hours, into {self.url} (shards: {self.shards:,})",
            f"Took {self.elapsed_seconds:,.1f} s: {self.seconds / self.elapsed_seconds:,.1f}x real time, "
            f"{self.samples / self.elapsed_seconds:,.1f} samples a second",
            f"Rejected: {describe_counts(self.rejected)}" + (f"; see {self.rejected_path}" if self.rejected else ""),
            *(f"Stored without {what}: {describe_counts(counts)}" for what, counts in lacking.items() if counts),
        ]
        return "\n".join(lines + self.notes)


@dataclass(frozen=True)
class ColumnSummary:
    """`samples` were given the column by this job, and `without` counts by reason those that weren't."""

    url: str
    column: str
    samples: int
    without: dict[str, int]
    without_word_ends: dict[str, int]
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lacking = {"it": self.without, "word ends": self.without_word_ends}
        left = "".join(f". Without {what}: {describe_counts(counts)}" for what, counts in lacking.items() if counts)
        return "\n".join(
            [f"Added the column {self.column} to {self.samples:,} samples of {self.url}{left}", *self.notes]
        )
