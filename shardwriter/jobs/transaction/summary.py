"""What a job did."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from shardwriter.common.counts import describe_counts


@dataclass(frozen=True)
class CutSummary:
    """Of the `recordings` that `pack --segment` listened to, which last `seconds`.

    Attributes:
        loud_seconds: Those of the `silent_seconds` that are about as loud as their recording's speech.
        without_speaker: Counts recordings, as `failed` does those that were rejected.
        left_whole: The inputs that can't be cut.
    """

    recordings: int
    seconds: float
    silent_seconds: float
    loud_seconds: float
    too_short_seconds: float
    cuts_within_speech: int
    without_speaker: int
    left_whole: int
    failed: int

    def lines(self) -> Iterator[str]:
        if self.seconds:
            silence = f"{self.silent_seconds / 3600:,.3f} hours ({self.silent_seconds / self.seconds:.0%})"
            short = f", and as too short: {self.too_short_seconds:,.1f} s" if self.too_short_seconds else ""
            heard = f"{self.recordings:,} recordings, {self.seconds / 3600:,.3f} hours"
            yield f"Cut {heard}. Dropped as silence: {silence}{short}"
        if self.loud_seconds > self.seconds / 100:
            yield f"Of that silence, {self.loud_seconds:,.0f} s are loud: music, noise, or missed speech"
        if self.cuts_within_speech:
            yield f"Cuts within speech, which had no pause: {self.cuts_within_speech:,}"
        if self.without_speaker:
            yield (
                f"Recordings without a speaker: {self.without_speaker:,}. For prompts in a target's own voice, "
                "give them one with --speaker or `shardwriter update`."
            )
        if self.left_whole:
            yield f"Not cut, having a text, a span or codes, or being a dataset's samples: {self.left_whole:,}"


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
    cut: CutSummary | None = None

    @property
    def hours(self) -> float:
        return self.seconds / 3600

    def __str__(self) -> str:
        lacking = {"phonemes": self.without_phonemes, "word ends": self.without_word_ends}
        lines = [
            f"Packed {self.samples:,} samples, {self.hours:,.3f} hours, into {self.url} (shards: {self.shards:,})",
            f"Took {self.elapsed_seconds:,.1f} s: {self.seconds / self.elapsed_seconds:,.1f}x real time, "
            f"{self.samples / self.elapsed_seconds:,.1f} samples a second",
            *(self.cut.lines() if self.cut else ()),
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


@dataclass(frozen=True)
class EditSummary:
    """Of `update` or `remove`. `generation` is the one that it made, if any, and `shards` counts those that it writes.

    Attributes:
        changed: By the table's column, the samples that get another value.
        made_again, dropped: By column, the samples whose member followed from what changed. `dropped` is by reason.
        examples: The first few changes, which a dry run shows.
    """

    url: str
    is_dry_run: bool
    generation: int | None = None
    shards: int = 0
    removed: int = 0
    changed: dict[str, int] = field(default_factory=dict)
    made_again: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, dict[str, int]] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        def listed(counts: dict[str, int]) -> str:
            return ", ".join(f"{name} ({count:,})" for name, count in counts.items())

        if not (self.removed or self.changed):
            return "\n".join([f"Nothing to change in {self.url}", *self.notes])
        verb = ("remove", "Removed") if self.removed else ("change", "Changed")
        what = f"{self.removed:,} samples of" if self.removed else f"{listed(self.changed)} in"
        lines = [
            f"{f'Would {verb[0]}' if self.is_dry_run else verb[1]} {what} {self.url} (shards touched: {self.shards:,})",
            *(f"  {example}" for example in self.examples),
            *([f"Made again: {listed(self.made_again)}"] if self.made_again else []),
            *(f"Dropped {name}: {describe_counts(reasons)}" for name, reasons in self.dropped.items()),
            *([] if self.generation is None else [f"The dataset is now generation {self.generation}"]),
        ]
        return "\n".join(lines + self.notes)
