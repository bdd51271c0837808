"""Text as F5-TTS's models read it: characters, with a syllable of pinyin for each Chinese one."""

import re

from shardwriter.common.extras import require_extra

CHINESE = re.compile("[\u3100-\u9fff]")

_PLAIN_MARKS = str.maketrans(";“”‘’", ",\"\"''")
_OPENERS = (" ", ":", "'", '"')


def require_pinyin() -> None:
    require_extra("text", "Splitting text as F5-TTS does", "rjieba")


def characters_and_pinyin(text: str) -> list[str]:
    """A space is the symbol " ". One is put before each syllable, and before a word that touches what it follows."""
    import rjieba

    symbols: list[str] = []
    for segment in rjieba.cut(text.translate(_PLAIN_MARKS)):
        if segment.isascii():
            if len(segment) > 1 and symbols and symbols[-1] not in _OPENERS:
                symbols.append(" ")
            symbols += segment
        else:
            is_phrase = len(segment.encode()) == 3 * len(segment)
            for phrase in [segment] if is_phrase else segment:
                symbols += _read(phrase)
    return symbols


def _read(phrase: str) -> list[str]:
    if not CHINESE.search(phrase):
        return list(phrase)
    from pypinyin import Style, lazy_pinyin  # Its dictionaries take a second to load.

    # With `errors`, characters that have no reading stay apart, and so each keeps its place.
    readings = lazy_pinyin(phrase, style=Style.TONE3, tone_sandhi=True, errors=list)  # type: ignore[arg-type]
    return [
        symbol
        for character, reading in zip(phrase, readings, strict=True)
        for symbol in ((" ", reading) if CHINESE.match(character) else (reading,))
    ]
