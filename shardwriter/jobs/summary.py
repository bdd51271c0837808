"""What a job did."""

from dataclasses import dataclass

from shardwriter.counts import describe_counts
from shardwriter.format.manifest import REJECTED


@dataclass(frozen=True)
class Summary:
    """`rejected` and `without_phonemes` count samples by reason. `seconds` is the speech's length."""

    url: str
    samples: int
    seconds: float
    shards: int
    rejected: dict[str, int]
    without_phonemes: dict[str, int]
    elapsed_seconds: float

    @property
    def hours(self) -> float:
        return self.seconds / 3600

    def __str__(self) -> str:
        lines = [
            f"Packed {self.samples:,} samples, {self.hours:,.3f} hours, into {self.url} (shards: {self.shards:,})",
            f"Took {self.elapsed_seconds:,.1f} s: {self.seconds / self.elapsed_seconds:,.1f}x real time, "
            f"{self.samples / self.elapsed_seconds:,.1f} samples a second",
            f"Rejected: {describe_counts(self.rejected)}" + (f"; see {REJECTED}" if self.rejected else ""),
        ]
        if self.without_phonemes:
            lines.append(f"Stored without phonemes: {describe_counts(self.without_phonemes)}")
        return "\n".join(lines)
