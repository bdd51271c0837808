"""VITS's `english_cleaners2`: espeak-ng's IPA with stress and punctuation, a symbol for each code point."""

import re
import unicodedata

from shardwriter.text.english import spell_abbreviations
from shardwriter.text.espeak import espeak_version, lowered, spoken_text
from shardwriter.text.library import transcribe_with_marks
from shardwriter.text.styles.phones import raw_table
from shardwriter.text.styles.style import Style, with_breaks
from shardwriter.text.voices import language_of

# As Unidecode spells them. It also turns "£" into "PS", which is not what the speaker said.
_ASCII = str.maketrans(
    dict(zip("“”„«»‘’–‐¡¿øłđðı", '"""""\'\'--!?olddi', strict=True))
    | {"—": "--", "æ": "ae", "œ": "oe", "ß": "ss", "þ": "th"}
)
_ACCENT = re.compile("[\u0300-\u036f]")


def _read(text: str, voice: str) -> list[str]:
    text = lowered(spoken_text(text, voice), voice)
    if language_of(voice) == "en":
        text = spell_abbreviations(_ACCENT.sub("", unicodedata.normalize("NFKD", text)).translate(_ASCII))
    return with_breaks(" ".join(transcribe_with_marks(text, voice, "", " ", keeps_stress=True).split()))


STYLE = Style("vits", _read, lambda: f"vits ({espeak_version()})", raw_table)
