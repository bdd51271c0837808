"""Piper's own phonemizer. It brings a newer espeak-ng than any release, which tells the mark that ends each clause."""

import threading
from functools import cache
from typing import Any

from shardwriter.common.extras import require_extra
from shardwriter.common.telemetry import stop_telemetry
from shardwriter.text.espeak import spoken_text
from shardwriter.text.styles.phones import raw_table
from shardwriter.text.styles.style import Style, release_of, with_breaks

# It finds a voice by the name of its file.
_FILES = {"en-gb": "en", "fr-fr": "fr"}

# espeak keeps its voice in globals.
_lock = threading.Lock()


def _read(text: str, voice: str) -> list[str]:
    """The sentences follow each other with no break, as in Piper's trainer."""
    text = spoken_text(text, voice)
    with _lock:
        sentences = _phonemizer().phonemize(_FILES.get(voice, voice), text)
    return with_breaks(symbol for sentence in sentences for symbol in sentence)


@cache
def _phonemizer() -> Any:
    stop_telemetry()
    from piper.phonemize_espeak import EspeakPhonemizer

    return EspeakPhonemizer()


STYLE = Style(
    "piper",
    _read,
    lambda: f"piper ({release_of('piper-tts')})",
    raw_table,
    require=lambda: require_extra("piper", "The phonemizer piper", "piper"),
)
