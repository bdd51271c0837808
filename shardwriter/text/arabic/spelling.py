"""From Arabic script or Buckwalter's letters to words of letters, each with its own marks in no order."""

import re
import unicodedata
from dataclasses import dataclass

from shardwriter.text.inventory import UnreadableError

ALIF, MAQSURA, MARBUTA, HAMZA, WASLA = "A", "Y", "p", "<", "{"
# Carries a vowel that has no letter under it.
BARE_VOWEL = "-"

_FROM_SCRIPT = {
    **dict(zip("ءآأؤإئابةتثجحخدذرزسشصضطظعغ", "'|>&<}Abpt^jHxd*rzs$SDTZEg", strict=True)),
    **dict(zip("ـفقكلمنهوىي", "_fqklmnhwYy", strict=True)),
    **{chr(0x64B + n): mark for n, mark in enumerate("FNKaui~o")},
    **{chr(0x8F0 + n): mark for n, mark in enumerate("FNK")},  # The Quran's open tanwin.
    "\u0670": "`",
    "\u06e1": "o",  # The Quran's sukun.
    "\u06df": "0",  # Its sign for a letter that is written and not spoken.
    "\u0654": "'",
    "\u0655": "'",
    "ٱ": WASLA,
    # The Quran's small letters, which lengthen a vowel.
    "ۥ": "w",
    "ۦ": "y",
    "\u06e7": "y",
    # Letters of loanwords and of Persian keyboards, as the nearest sound that the table has.
    **dict(zip("ڤڥپچژگکڪیھہە", "vvbjjgkkyhhh", strict=True)),
}
_MARKS = "aiuFNK~o`0"
_HAMZAS = "'>&<}"
_LETTERS = "Abpt^jHxd*rzs$SDTZEgfqklmnhwYyv{|" + _HAMZAS
_FROM_BUCKWALTER = {sign: sign for sign in _LETTERS + _MARKS + "_" if sign != "0"}
# Buckwalter's own spellings, and those of its variant for XML.
_FROM_BUCKWALTER.update(zip("vVPJGOWI", "^vbjg>&<", strict=True))
_LETTER = re.compile(rf"([{re.escape(_LETTERS)}])([{re.escape(_MARKS)}]*)")
_WORD = re.compile(rf"[{re.escape(_LETTERS + _MARKS)}]+")
_VERSE_NUMBER = re.compile(r"\u06dd\s*\d+|[\ufd3e\ufd3f]\s*\d+\s*[\ufd3e\ufd3f]")
_QURANIC = re.compile("[ٱ\u06d6-\u06ed]")
# In the Quran's spelling, a madda after a fatha only draws out the alif.
_DRAWN_OUT = re.compile(r"(?:(?<=a)|(?<=a~))\|")


@dataclass
class Letter:
    """`vowel` is "a", "u", "i" or empty, and may be written `twice`. `nunated` is tanwin, `long` the dagger alif."""

    name: str
    vowel: str = ""
    doubled: bool = False
    nunated: bool = False
    long: bool = False
    sukun: bool = False
    twice: bool = False

    @property
    def is_bare(self) -> bool:
        return not (self.vowel or self.doubled)


def read_words(text: str) -> list[list[Letter]]:
    """Punctuation parts words and is dropped. A digit, or a letter of another script, raises UnreadableError."""
    # This joins a hamza to its seat, and takes presentation forms and ligatures apart.
    text = unicodedata.normalize("NFKC", _VERSE_NUMBER.sub(" ", text))
    table = _FROM_BUCKWALTER if _FROM_SCRIPT.keys().isdisjoint(text) else _FROM_SCRIPT
    spelt = "".join(table.get(character) or _not_a_letter(character) for character in text).replace("_", "")
    if _QURANIC.search(text):
        spelt = _DRAWN_OUT.sub(ALIF, spelt)
    return [letters for word in _WORD.findall(spelt) if (letters := read_letters(word))]


def _not_a_letter(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LN":
        raise UnreadableError(character)
    # Recitation marks, joiners and direction marks stand within words.
    return "" if category in ("Mn", "Me", "Cf") else " "


def read_letters(word: str) -> list[Letter]:
    """From one word in Buckwalter's letters."""
    # Typists leave out the alif of hamzat al-wasl, and write only its vowel.
    letters = [Letter(BARE_VOWEL, word[0])] if word[0] in "aiu" and _LETTER.search(word) else []
    for name, marks in _LETTER.findall(word):
        if "0" in marks:
            continue
        tanwin = [vowel for vowel, mark in zip("aui", "FNK", strict=True) if mark in marks]
        vowels = tanwin + [mark for mark in marks if mark in "aui"]
        letter = Letter(name, "".join(vowels[:1]), "~" in marks, bool(tanwin), "`" in marks, "o" in marks)
        if letter.long and name == "w" and not vowels:
            letter.name = ALIF  # It only carries the dagger alif.
        elif letter.long and name not in (ALIF, MAQSURA):
            letter.vowel = "a"
        if name == "|":
            letter.name, letter.vowel, letter.long = HAMZA, "a", True
        elif name in _HAMZAS:
            letter.name = HAMZA
            letter.vowel = letter.vowel or ("i" if name == "<" and not letter.sukun else "")
        letter.twice = vowels.count(letter.vowel) > 1
        letters.append(letter)
    return letters
