"""From letters to phonemes. docs/recipes/arabic.md lists the rules."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from shardwriter.text.arabic.irregular import respell
from shardwriter.text.arabic.spelling import ALIF, BARE_VOWEL, HAMZA, MAQSURA, MARBUTA, WASLA, Letter

_GLIDES = {"w": "u", "y": "i"}
_ALIFS = (ALIF, MAQSURA, WASLA)
_NOTHING = Letter("")


class _Habits(NamedTuple):
    """Two habits of typists, which a text is taken to have unless it shows the standard spelling somewhere."""

    dotless_yaa: bool  # Every last yaa is written as alif maqsura, as in Egypt and the Quran.
    late_fatha: bool  # The fatha of lam and alif is typed after their ligature, and so lands on the alif.


def pronounce(words: Sequence[list[Letter]]) -> list[str]:
    """Phonemes, with "+" after each word."""
    pairs = (pair for word in words for pair in pairwise(word))
    habits = _Habits(
        not any(word[-1].name == "y" for word in words),
        not any((one.name, one.vowel, other.name) == ("l", "a", ALIF) for one, other in pairs),
    )
    phonemes: list[str] = []
    for word in words:
        phonemes += [*_sounds(respell(_settle_alifs(word, habits)), opens_utterance=not phonemes), "+"]
    return phonemes


def _sounds(letters: list[Letter], opens_utterance: bool) -> list[str]:
    sounds: list[str] = []
    padded = [_NOTHING, *letters, _NOTHING]
    for place, (before, letter, after) in enumerate(zip(padded, letters, padded[2:], strict=False)):
        if letter.name in _ALIFS and place == 0:
            sounds += ["aa"] * opens_utterance
        elif letter.name in _ALIFS:
            _alif(sounds, letter, follows_prefix=place == 1 and before.name in "wk")
        elif letter.name in _GLIDES:
            _glide(sounds, before, letter, after)
        elif not _is_silent(letter, after):
            sounds.append(("t" if letter.name == MARBUTA else letter.name) * (1 + letter.doubled))
        if letter.vowel:
            sounds += [letter.vowel * (1 + letter.long), *letter.vowel * letter.twice, *"n" * letter.nunated]
    return sounds


def _settle_alifs(word: list[Letter], habits: _Habits) -> list[Letter]:
    """A mark on an alif belongs to the letter before, or shows that the alif stands for another letter."""
    letters: list[Letter] = []
    for letter in word:
        before = letters[-1] if letters else Letter("")
        if before.nunated and (letter.name in _ALIFS or (letter.name == "w" and letter is word[-1])):
            continue
        if letter.name == ALIF and letters and letter.nunated:
            before.twice = before.vowel == "a"
            before.vowel, before.nunated, before.doubled = "a", True, before.doubled or letter.doubled
            continue
        after_ligature = (before.name, before.vowel, letter.name, letter.vowel) == ("l", "", ALIF, "a")
        if after_ligature and (habits.late_fatha or letter is word[-1]):
            before.vowel, before.doubled, letter = "a", before.doubled or letter.doubled, Letter(ALIF)
        elif letter.name == ALIF and letter.vowel:
            letter.name, before.vowel = HAMZA, before.vowel.removeprefix(letter.vowel)
        elif letter.name == MAQSURA and habits.dotless_yaa and _is_yaa(before, letter):
            letter.name = "y"
        elif letter.name == HAMZA and letter.doubled and not letters:
            # No word begins with a doubled hamza, so this shadda is a madda.
            letter.doubled, letter.long, letter.twice = False, True, bool(letter.vowel)
        elif letter.name == WASLA:
            letter.vowel = ""
        letters.append(letter)
    return letters


def _is_yaa(before: Letter, letter: Letter) -> bool:
    return before.vowel == "i" or letter.vowel in ("u", "i") or letter.sukun or letter.doubled


def _alif(sounds: list[str], letter: Letter, follows_prefix: bool) -> None:
    last = sounds[-1] if sounds else ""
    if letter.name == WASLA or last == "aa" or (last in ("i", "u") and letter.name == ALIF):
        return
    vowel = "a" if follows_prefix and letter.name == ALIF else "aa"
    sounds[len(sounds) - (last == "a") :] = [vowel]


def _glide(sounds: list[str], before: Letter, letter: Letter, after: Letter) -> None:
    vowel, last = _GLIDES[letter.name], sounds[-1] if sounds else ""
    lengthens = last == vowel
    if letter.doubled:
        is_consonant = not last or last[0] == "a" or (last, vowel) == ("u", "i") or (last, vowel) == ("i", "u")
    elif lengthens:
        is_consonant = letter.vowel not in ("", vowel) or after.name in _ALIFS
    else:
        before_vowel = letter.vowel or after.name in _ALIFS or (after.name in _GLIDES and after.is_bare)
        is_consonant = bool(before_vowel or before.vowel)
    if is_consonant:
        sounds.append(letter.name * (1 + letter.doubled))
    else:
        sounds[len(sounds) - lengthens :] = [vowel * 2, *letter.name * letter.doubled]


def _is_silent(letter: Letter, after: Letter) -> bool:
    if letter.name == MARBUTA:
        return not letter.vowel
    if letter.name == BARE_VOWEL:
        return True
    return letter.name == "l" and letter.is_bare and after.doubled and after.name not in _GLIDES
