"""Which texts the default model can judge, and a rougher test for the others."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shardwriter.jobs.checking.hearing import CheckedSample
from shardwriter.text.ipa import is_ipa
from shardwriter.text.language import foreign_language, main_foreign_language
from shardwriter.text.tags import has_arpabet
from shardwriter.text.voices import find_voice, language_of

NO_TEXT, IN_PHONEMES, NOT_ENGLISH = "no text", "the text is in phonemes", "not in English"

_FEWEST_LENGTHS, _SHORTEST_TEXT = 20, 8
# The deviation of their logarithms. Lengths that vary less can't be expected to follow each other.
_LEAST_SPREAD = 0.25
# Real corpora have about 0.9.
LEAST_CORRELATION = 0.35


def pass_over(samples: Sequence[CheckedSample], knows_only_english: bool) -> None:
    """Gives a `why_unjudged`, and the language of its text to a sample that is English only by its label."""
    for sample in samples:
        if not (sample.text and sample.text.strip()):
            sample.why_unjudged = NO_TEXT
        elif has_arpabet(sample.text) or is_ipa(sample.text, sample.language):
            sample.why_unjudged = IN_PHONEMES
    if not knows_only_english:
        return
    with_text = [sample for sample in samples if not sample.why_unjudged]
    for sample in _english(with_text):
        sample.language = foreign_language(sample.text or "") or sample.language
    # Short texts tell their language only together.
    if main := main_foreign_language([sample.text or "" for sample in _english(with_text)]):
        for sample in _english(with_text):
            sample.language = main
    for sample in with_text:
        if not _is_english(sample.language):
            sample.why_unjudged = NOT_ENGLISH


def _english(samples: Sequence[CheckedSample]) -> list[CheckedSample]:
    return [sample for sample in samples if _is_english(sample.language)]


def _is_english(language: str) -> bool:
    return language_of(find_voice(language) or "") == "en"


def other_text(sample: CheckedSample, samples: Sequence[CheckedSample]) -> str:
    """The one nearest in length in the same language, or else its own backwards."""
    own = sample.text or ""
    texts = {other.text for other in samples if other.text and other.language == sample.language} - {own}
    return min(sorted(texts), key=lambda text: abs(len(text) - len(own)), default=own[::-1])


def length_correlation(samples: Sequence[CheckedSample]) -> float | None:
    """How far longer texts go with more speech, within each language. None if these samples can't tell."""
    lengths = defaultdict(list)
    for sample in samples:
        if not sample.fault and len(sample.text or "") >= _SHORTEST_TEXT:
            lengths[sample.language].append((len(sample.text or ""), sample.speech_seconds))
    if sum(len(own) - 1 for own in lengths.values()) < _FEWEST_LENGTHS:
        return None
    centred = np.concatenate([np.log(own) - np.log(own).mean(axis=0) for own in lengths.values()])
    return float(np.corrcoef(centred.T)[0, 1]) if centred.std(axis=0).min() >= _LEAST_SPREAD else None
