"""Open JTalk's phones for Japanese, kanji included. The package holds its dictionary, and downloads nothing."""

import re
import unicodedata

from shardwriter.common.extras import require_extra
from shardwriter.common.telemetry import stop_telemetry
from shardwriter.text.inventory import PAUSE, TAGS, UnreadableError
from shardwriter.text.styles.style import Style, release_of
from shardwriter.text.tags import split_tags
from shardwriter.text.voices import find_voice

# A capital vowel is voiceless, "N" is ん, and "cl" is っ.
_PHONES = "a i u e o A I U E O N cl b by ch d dy f fy g gw gy h hy j k kw ky m my n ny p py r ry s sh t ts ty v w y z"
_JAPANESE = re.compile("[\u3041-\u30ff\u4e00-\u9fff\uff66-\uff9f]")
_LETTER = re.compile(r"[^\W_]")


def _read(text: str, language: str) -> list[str]:
    stop_telemetry()
    import pyopenjtalk

    text = "".join(" " if part in TAGS else part for part in split_tags(unicodedata.normalize("NFC", text), False))
    # A text counts as American English if nobody named its language.
    if (voice := find_voice(language)) != "ja" and not (voice == "en-us" and _JAPANESE.search(text)):
        raise UnreadableError(text)
    try:
        words = pyopenjtalk.g2p_mapping(text)
    except RuntimeError:  # The text is too long for its buffer.
        raise UnreadableError(text) from None
    if any("unk" in word["phonemes"] and _LETTER.search(word["surface"]) for word in words):
        raise UnreadableError(text)
    return list(pyopenjtalk.g2p(text, join=False))


STYLE = Style(
    "japanese",
    _read,
    lambda: f"japanese ({release_of('pyopenjtalk-plus')})",
    lambda: [PAUSE, *_PHONES.split()],
    has_voices=False,
    # Without onnxruntime it misreads 何.
    require=lambda: require_extra("japanese", "The phonemizer japanese", "pyopenjtalk", "onnxruntime"),
)
