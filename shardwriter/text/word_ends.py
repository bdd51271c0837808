"""Where, in a sample's phonemes, each aligned word ends.

Counting word breaks fails, since espeak joins "of the" and reads "1813" as five words. So the aligner's words are
phonemized one by one, and that sequence is matched against the sample's own.
"""

from collections.abc import Callable, Iterable, Sequence

from rapidfuzz.distance import Levenshtein

from shardwriter.text.arabic.tokens import END, WORD_END
from shardwriter.text.inventory import PAUSE, TAGS
from shardwriter.text.symbols import WORD_BREAK, is_punctuation
from shardwriter.utterance import Interval

_SILENCES = ("", "sil", "sp", "<eps>", "<sil>")
_BREAKS = (WORD_BREAK, WORD_END, END, PAUSE)
# Below this, the alignment is of another text, or the phonemes are of another alphabet.
_LEAST_SIMILARITY = 0.6

WordEnds = list[tuple[float, int]]


def find_word_ends(
    words: Sequence[Interval], phonemes: Sequence[str], spell: Callable[[str], Sequence[str]]
) -> WordEnds:
    """(seconds, phonemes so far) for each word whose end can be told. `spell` gives one word's phonemes."""
    words = [word for word in words if word.label.strip().lower() not in _SILENCES]
    target, counts = _spoken(phonemes)
    source: list[str] = []
    breaks = []
    unknown = [word.label.startswith("<") or word.label == "spn" for word in words]
    for word, is_unknown in zip(words, unknown, strict=True):
        source += [] if is_unknown else _spoken(spell(word.label))[0][:-1]
        breaks.append(len(source))
        source.append(WORD_BREAK)
    # The phonemes of unknown words can't match, and don't count against the rest.
    compared = len(source) if any(unknown) else max(len(source), len(target))
    # Nor do the breaks, in a script that has none.
    if target.count(WORD_BREAK) < len(words) / 2:
        compared -= len(words) - target.count(WORD_BREAK)
    if Levenshtein.similarity(source, target) < compared * _LEAST_SIMILARITY:
        ends = [count for symbol, count in zip(target, counts, strict=True) if symbol == WORD_BREAK]
        return [(word.end, count) for word, count in zip(words, ends, strict=True)] if len(ends) == len(words) else []

    matched: dict[int, int] = {}
    for kind, start, stop, target_start, _ in Levenshtein.opcodes(source, target).as_list():
        if kind == "equal":
            matched.update({place: counts[target_start + place - start] for place in range(start, stop)})
        elif kind == "delete" and stop == start + 1 and target_start:  # A break that espeak left out.
            matched[start] = counts[target_start - 1]
    return increasing(
        (word.end, matched[place])
        for n, (word, place) in enumerate(zip(words, breaks, strict=True))
        # Beside a word of unknown length, a break could be any of several.
        if place in matched and not any(unknown[n : n + 2])
    )


def increasing(ends: Iterable[tuple[float, int]]) -> WordEnds:
    """Only the ends that lie after the one before, in time and in phonemes."""
    kept: WordEnds = []
    for seconds, count in sorted(ends):
        if seconds > (kept[-1][0] if kept else 0) and count > (kept[-1][1] if kept else 0):
            kept.append((seconds, count))
    return kept


def _spoken(phonemes: Sequence[str]) -> tuple[list[str], list[int]]:
    """The phones with one break after each word, and for each how many of `phonemes` its phones so far take up."""
    symbols: list[str] = []
    counts: list[int] = []
    is_arabic = END in phonemes  # Where "*" is a consonant.
    for count, symbol in enumerate([*phonemes, WORD_BREAK], start=1):
        if symbol not in _BREAKS and (is_arabic or not (is_punctuation(symbol) or symbol in TAGS)):
            symbols.append(symbol)
            counts.append(count)
        elif symbols and symbols[-1] != WORD_BREAK:
            symbols.append(WORD_BREAK)
            counts.append(counts[-1])
    return symbols, counts
