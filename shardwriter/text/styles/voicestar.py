"""The symbols of VoiceStar, VoiceCraft and VALL-E: espeak-ng's phones, cut wherever a character is no letter."""

import re

from shardwriter.text.espeak import espeak_version, spoken_text
from shardwriter.text.inventory import SYMBOLS, TAGS
from shardwriter.text.library import transcribe_with_marks
from shardwriter.text.styles.style import Style
from shardwriter.text.symbols import WORD_BREAK

# A combining mark is no letter, so "n̩" is two symbols.
_SYMBOL = re.compile(r"[^\W_]+|[^\s|]")


def _read(text: str, voice: str) -> list[str]:
    return _SYMBOL.findall(transcribe_with_marks(spoken_text(text, voice), voice, "|", WORD_BREAK, keeps_stress=False))


def _table() -> list[str]:
    return list(dict.fromkeys(_SYMBOL.findall(" ".join(symbol for symbol in SYMBOLS if symbol not in TAGS))))


STYLE = Style("voicestar", _read, lambda: f"voicestar ({espeak_version()})", _table)
