"""From what was heard in single samples to what is wrong with a dataset, and what couldn't be told."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwriter.jobs.checking.hearing import ALIGN_SCORE, NO_SPEECH, SILENT, UNCLEAR, CheckedSample
from shardwriter.jobs.checking.texts import (
    IN_PHONEMES,
    LEAST_CORRELATION,
    NO_TEXT,
    NOT_ENGLISH,
    length_correlation,
)
from shardwriter.listening.aligner import NO_LETTERS

# Every real corpus has a few bad samples. More than this share is a fault of the whole.
MOST_FAULTY = 0.25
_FEWEST_MISFITS = 3
_NAMED_WORST, _NAMED_FAULTY = 3, 10
_PERCENTILES = {"lowest": 0, "10%": 10, "median": 50, "90%": 90, "highest": 100}
_WORST = {ALIGN_SCORE: 1, "dnsmos": 1, "loudness": 1, "bandwidth": 1, "clipped_share": -1, "phonemes_per_second": -1}
_WAYS_TO_JUDGE = {
    NO_TEXT: "`shardwriter add --transcribe` gives them one.",
    UNCLEAR: "Listen to those with the lowest align_score, or give another --model.",
    NO_LETTERS: "The models read no numbers, signs or tags.",
    IN_PHONEMES: "The models read ordinary spelling.",
}


@dataclass(frozen=True)
class Check:
    """True if nothing is wrong with the dataset as a whole. The `samples` were heard, out of a `total`.

    Attributes:
        faults: What is wrong, in words.
        unchecked: What couldn't be judged, and how it can be.
    """

    url: str
    total: int
    samples: list[CheckedSample]
    faults: list[str]
    unchecked: list[str]

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        faulty = [f"  {sample.id!r} {sample.fault}" for sample in self.samples if sample.fault]
        verdict = f"{self.url} passes" + (", as far as it was checked" if self.unchecked else "")
        sections = (
            [f"Listened to {len(self.samples):,} of {self.total:,} samples of {self.url}"],
            list(self._spread()),
            ["The worst samples", *self._worst()],
            [f"Faulty samples: {len(faulty):,}", *faulty[:_NAMED_FAULTY], *["  ..."] * (len(faulty) > _NAMED_FAULTY)],
            [f"Not checked: {what}" for what in self.unchecked],
            [verdict] if self.ok else [f"{self.url} fails the check", *(f"  {fault}" for fault in self.faults)],
        )
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _values(self, name: str) -> dict[str, float]:
        return {sample.id: sample.measures[name] for sample in self.samples if name in sample.measures}

    def _spread(self) -> Iterator[str]:
        yield " " * 20 + "".join(f"{title:>10}" for title in _PERCENTILES)
        for name in dict.fromkeys(name for sample in self.samples for name in sample.measures):
            spread = np.percentile(list(self._values(name).values()), list(_PERCENTILES.values()))
            yield f"{name:<20}" + "".join(f"{_short(value):>10}" for value in spread)

    def _worst(self) -> Iterator[str]:
        for name, sign in _WORST.items():
            values = sorted((sign * value, id) for id, value in self._values(name).items() if sign > 0 or value)
            if values:
                named = ", ".join(f"{id!r} ({_short(sign * value)})" for value, id in values[:_NAMED_WORST])
                yield f"  {'lowest' if sign > 0 else 'highest'} {name}: {named}"


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def judge(samples: Sequence[CheckedSample], model: str) -> tuple[list[str], list[str]]:
    """The faults of the whole, and what is unchecked."""
    counts, faults = Counter(sample.fault for sample in samples), []
    if counts[SILENT] + counts[NO_SPEECH] > MOST_FAULTY * len(samples):
        faults.append(
            f"Of {len(samples):,} samples, {counts[SILENT]:,} are silent and {counts[NO_SPEECH]:,} are noise or "
            "other sound without speech. Listen to those named, and to their files in the corpus."
        )
    faults += _misfit(samples, model)
    unjudged = [sample for sample in samples if sample.why_unjudged]
    correlation = length_correlation(unjudged)
    if correlation is not None and correlation < LEAST_CORRELATION:
        faults.append(
            f"Longer texts don't go with longer speech (a correlation of {correlation:.2f}), so they seem to be of "
            "other audio. Look at how the corpus pairs them, or give a --model that knows their language."
        )
    return faults, list(_unjudged(unjudged, model))


def _misfit(heard: Sequence[CheckedSample], model: str) -> Iterator[str]:
    """A few samples in one language don't decide for a dataset of many."""
    compared = [sample for sample in heard if ALIGN_SCORE in sample.measures and sample.fault != NO_SPEECH]
    misfits = [sample for sample in compared if sample.fault]
    doubtful = misfits + [sample for sample in compared if sample.why_unjudged]
    for bad, share, what in (
        (misfits, MOST_FAULTY, "The audio doesn't say its text"),
        (doubtful, 1 - MOST_FAULTY, "The text can't be made out"),
    ):
        if len(bad) > share * len(compared) and (len(bad) >= _FEWEST_MISFITS or len(bad) > share * len(heard)):
            yield (
                f"{what} in {len(bad):,} of {len(compared):,} samples, in {_languages(bad)}. Listen to the worst, "
                f"and look at how the corpus pairs audio and text. If {model} doesn't suit it, give another --model."
            )
            return


def _unjudged(samples: Sequence[CheckedSample], model: str) -> Iterator[str]:
    for why in dict.fromkeys(sample.why_unjudged or "" for sample in samples):
        own = [sample for sample in samples if sample.why_unjudged == why]
        what = f"{why}: {_languages(own)}" if why not in _WAYS_TO_JUDGE else why
        knows = f"{model} knows only English. " if why == NOT_ENGLISH else ""
        way = f"{knows}Give --model with a CTC model for the language, and --where if the dataset has several."
        yield f"whether {len(own):,} samples say their text ({what}). {_WAYS_TO_JUDGE.get(why, way)}"


def _languages(samples: Sequence[CheckedSample]) -> str:
    return ", ".join(language for language, _ in Counter(sample.language for sample in samples).most_common())
