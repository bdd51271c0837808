"""A text as words, and each word as a CTC model's tokens."""

import re
import unicodedata
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from shardwriter.text.scripts import UNSPACED_LETTERS
from shardwriter.text.tags import without_tags

# Stands for whatever is said for a number, a sign or letters that the model lacks.
UNSPELT = -1
_UNKNOWN = "\0"
# In scripts that have no spaces, each character is a word.
_WORD = re.compile(rf"[{UNSPACED_LETTERS}]|(?:(?!--)[^\s—–…{UNSPACED_LETTERS}])+")
_UNSPACED_WORD = re.compile(f"[{UNSPACED_LETTERS}]")
_SPOKEN_SIGNS = "%‰&@#§+=×÷°"
# They choose how an emoji or a character is drawn.
_SELECTORS = re.compile("[\ufe00-\ufe0f\u20e3\U000e0100-\U000e01ef]")
_APOSTROPHES = str.maketrans("’ʼ", "''")


class Word(NamedTuple):
    label: str
    tokens: list[int]


class Speller:
    """`between` has the token that parts words, if the model has one."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._special = tokenizer, set(tokenizer.all_special_ids)
        delimiter = getattr(tokenizer, "word_delimiter_token_id", None)
        self.between = [] if delimiter in (None, tokenizer.unk_token_id) else [delimiter]
        self._special -= set(self.between)
        self._alphabet = set("".join(token for token, id in tokenizer.get_vocab().items() if id not in self._special))
        self._fitted = cache(self._fit)

    def words(self, text: str) -> list[Word]:
        """Neighbours that the model can't tell apart, such as "25 000", are one word."""
        words: list[Word] = []
        for label in filter(None, map(_without_marks, _WORD.findall(speech_of(text)))):
            if not (tokens := self._tokens(label)):
                continue
            if words and words[-1].tokens[-1] == tokens[0] == UNSPELT:
                space = "" if _UNSPACED_WORD.match(label) else " "
                words[-1] = Word(words[-1].label + space + label, words[-1].tokens + tokens[1:])
            else:
                words.append(Word(label, tokens))
        return words

    def has_letters_of(self, text: str) -> bool:
        """Of most, at least."""
        letters = [self._fitted(one) for one in speech_of(text) if one.isalpha()]
        return 2 * letters.count(_UNKNOWN) < len(letters)

    def _tokens(self, label: str) -> list[int]:
        fitted = "".join(map(self._fitted, label.translate(_APOSTROPHES)))
        tokens: list[int] = []
        for is_unknown, run in groupby(re.sub(r" *\0[\0 ]*", _UNKNOWN, fitted), _UNKNOWN.__eq__):
            letters = " ".join("".join(run).split())
            tokens += [UNSPELT] if is_unknown else self._tokenizer(letters, add_special_tokens=False)["input_ids"]
        return [UNSPELT if token in self._special else token for token in tokens]

    def _fit(self, character: str) -> str:
        """In the model's own case, and without accents if it must be."""
        if character == "'":
            return character if character in self._alphabet else ""
        if not _is_spoken(character):
            # A hyphen parts "well-lit", and nothing parts "i.e" or what has a soft hyphen.
            return " " if unicodedata.category(character)[0] in "PS" and character != "." else ""
        if unicodedata.category(character)[0] not in "LM":
            return _UNKNOWN
        bare = "".join(one for one in unicodedata.normalize("NFKD", character) if not unicodedata.combining(one))
        for form in (character, character.lower(), character.upper(), bare, bare.lower(), bare.upper()):
            if self._alphabet.issuperset(form):
                return form
        return _UNKNOWN


def speech_of(text: str) -> str:
    """Less its tags, such as [laughter], whose letters nobody says."""
    return unicodedata.normalize("NFC", _SELECTORS.sub("", without_tags(text)))


def _is_spoken(character: str) -> bool:
    return unicodedata.category(character).startswith(("L", "M", "N", "Sc")) or character in _SPOKEN_SIGNS


def _without_marks(word: str) -> str:
    """Less the punctuation around it."""
    places = [place for place, character in enumerate(word) if _is_spoken(character)]
    return word[places[0] : places[-1] + 1] if places else ""
