"""From what was heard in single samples to what is wrong with a dataset, and what couldn't be told."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwriter.jobs.checking.hearing import ALIGN_SCORE, MISFIT, NO_SPEECH, SILENT, CheckedSample
from shardwriter.jobs.checking.texts import (
    IN_PHONEMES,
    LEAST_CORRELATION,
    NO_TEXT,
    NOT_ENGLISH,
    length_correlation,
)

# Every real corpus has a few bad samples. More than this share is a fault of the whole.
MOST_FAULTY = 0.25
_FEWEST_MISFITS = 3
_NAMED_WORST, _NAMED_FAULTY = 3, 10
_PERCENTILES = {"lowest": 0, "10%": 10, "median": 50, "90%": 90, "highest": 100}
_WORST = {ALIGN_SCORE: 1, "dnsmos": 1, "loudness": 1, "bandwidth": 1, "clipped_share": -1, "phonemes_per_second": -1}
_WAYS_TO_JUDGE = {
    NO_TEXT: "`shardwriter add --transcribe` gives them one.",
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
    judged = [one for one in samples if ALIGN_SCORE in one.measures and one.fault in (None, MISFIT)]
    is_enough = counts[MISFIT] >= _FEWEST_MISFITS or counts[MISFIT] > MOST_FAULTY * len(samples)
    if is_enough and counts[MISFIT] > MOST_FAULTY * len(judged):
        languages = _languages([sample for sample in samples if sample.fault == MISFIT])
        faults.append(
            f"The audio doesn't say its text in {counts[MISFIT]:,} of {len(judged):,} samples, in {languages}. Look at "
            f"how the corpus pairs them. If {model} doesn't know that language, give another --model."
        )
    unjudged = [sample for sample in samples if sample.why_unjudged]
    correlation = length_correlation(unjudged)
    if correlation is not None and correlation < LEAST_CORRELATION:
        faults.append(
            f"Longer texts don't go with longer speech (a correlation of {correlation:.2f}), so they seem to be of "
            "other audio. Look at how the corpus pairs them, or give a --model that knows their language."
        )
    return faults, list(_unjudged(unjudged, model))


def _unjudged(samples: Sequence[CheckedSample], model: str) -> Iterator[str]:
    for why in dict.fromkeys(sample.why_unjudged or "" for sample in samples):
        own = [sample for sample in samples if sample.why_unjudged == why]
        what = f"{why}: {_languages(own)}" if why not in _WAYS_TO_JUDGE else why
        knows = f"{model} knows only English. " if why == NOT_ENGLISH else ""
        way = f"{knows}Give --model with a CTC model for the language, and --where if the dataset has several."
        yield f"whether {len(own):,} samples say their text ({what}). {_WAYS_TO_JUDGE.get(why, way)}"


def _languages(samples: Sequence[CheckedSample]) -> str:
    return ", ".join(language for language, _ in Counter(sample.language for sample in samples).most_common())
