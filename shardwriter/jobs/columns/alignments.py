"""Fitting an alignment to the audio that is stored."""

from collections.abc import Sequence

from shardwriter.utterance import Alignment, Interval

# An aligner rounds to its own frames, and decoders differ on a lossy file's padding.
_OVERHANG_SECONDS = 0.15


def check_alignment(alignment: Alignment, seconds: float) -> str | None:
    """Why it can't be this audio's alignment, if it can't."""
    end = max((interval.end for interval in (*alignment.words, *alignment.phones)), default=0.0)
    return "alignment longer than the audio" if end > seconds + _OVERHANG_SECONDS else None


def shifted(alignment: Alignment, lead: float, seconds: float) -> Alignment:
    """For audio of `seconds` that has had `lead` seconds cut from its start."""

    def moved(time: float) -> float:
        return min(max(time - lead, 0.0), seconds)

    def within(intervals: Sequence[Interval]) -> list[Interval]:
        return [Interval(moved(start), moved(end), label) for start, end, label in intervals]

    return Alignment(within(alignment.words), within(alignment.phones))
