"""Tacotron's table of characters and ARPAbet phones."""

import re
from collections.abc import Callable
from string import ascii_lowercase, ascii_uppercase

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW".split()
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH".split()
_CHARACTERS = "_-!'(),.:;? " + ascii_uppercase + ascii_lowercase
_ARPABET = sorted([*(vowel + stress for vowel in _VOWELS for stress in ("", "0", "1", "2")), *_CONSONANTS])

# A symbol's id is its place here. "_" is the padding, and "@" tells a phone from a letter.
SYMBOLS = (*_CHARACTERS, *(f"@{phone}" for phone in _ARPABET))

_CHARACTER_IDS = {character: id for id, character in enumerate(_CHARACTERS) if id}
_PHONE_IDS = {phone: id for id, phone in enumerate(_ARPABET, len(_CHARACTERS))}
_PHONE = f"(?:{'|'.join(_ARPABET)})"
_PHONES_IN_BRACES = re.compile(rf"\{{\s*({_PHONE}(?:\s+{_PHONE})*)\s*\}}")


def character_ids(text: str, clean: Callable[[str], str]) -> tuple[list[int], int]:
    """The ids, and how many characters had none. Only the text outside ARPAbet's braces is cleaned."""
    pieces = _PHONES_IN_BRACES.split(text)
    pieces[::2] = map(clean, pieces[::2])
    pieces[0] = pieces[0].lstrip()
    pieces[-1] = pieces[-1].rstrip()
    found: list[int | None] = []
    for place, piece in enumerate(pieces):
        found += map(_PHONE_IDS.get, piece.split()) if place % 2 else map(_CHARACTER_IDS.get, piece)
    ids = list(filter(None, found))
    return ids, len(found) - len(ids)
