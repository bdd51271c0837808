"""The styles that keep a text's own characters."""

import string
import unicodedata

from shardwriter.text.inventory import PUNCTUATION, UnreadableError
from shardwriter.text.pinyin import CHINESE, characters_and_pinyin, require_pinyin
from shardwriter.text.styles.style import Style, release_of, with_breaks
from shardwriter.text.symbols import WORD_BREAK
from shardwriter.text.voices import find_voice

# Latin, Greek and Cyrillic letters.
_LETTERS = (*range(0xC0, 0x180), *range(0x218, 0x21C), *range(0x386, 0x3CF), *range(0x400, 0x460), 0x490, 0x491)
_NOT_MANDARIN = ("ja", "ko", "yue", "hak")


def _characters(text: str, language: str) -> list[str]:
    return with_breaks(" ".join(unicodedata.normalize("NFC", text).split()))


def _character_table() -> list[str]:
    letters = filter(str.isalpha, map(chr, _LETTERS))
    signs = [*string.punctuation, *PUNCTUATION, *"‘’–£€°"]
    return list(dict.fromkeys([WORD_BREAK, *string.ascii_letters, *string.digits, *signs, *letters]))


def _pinyin(text: str, language: str) -> list[str]:
    if CHINESE.search(text) and find_voice(language) in _NOT_MANDARIN:
        raise UnreadableError(text)
    return with_breaks(characters_and_pinyin(unicodedata.normalize("NFC", text).strip()))


def _pinyin_table() -> list[str]:
    from pypinyin.constants import PINYIN_DICT  # It takes a second to load.
    from pypinyin.contrib.tone_convert import to_normal

    syllables = sorted(set(map(to_normal, {one for readings in PINYIN_DICT.values() for one in readings.split(",")})))
    return list(dict.fromkeys([*_character_table(), *(one + tone for one in syllables for tone in ("", *"1234"))]))


CHARACTERS = Style("characters", _characters, lambda: "characters (NFC)", _character_table, has_voices=False)
PINYIN = Style(
    "pinyin",
    _pinyin,
    lambda: f"pinyin ({release_of('pypinyin')})",
    _pinyin_table,
    has_voices=False,
    require=require_pinyin,
)
