"""Text files as people's editors save them."""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from shardwriter.errors import CorpusError, SpeechShardsError

_UNDECODED = re.compile("[\udc80-\udcff]")


def read_text(path: Path, failure: type[SpeechShardsError] = CorpusError) -> str:
    try:
        return decode_text(path.read_bytes(), str(path), failure)
    except OSError as error:
        raise failure(f"Can't read {path}: {error.strerror}. Check its path and rights.") from error


def decode_text(data: bytes, name: str, failure: type[SpeechShardsError] = CorpusError) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, with every line ending as a newline."""
    try:
        return re.sub(r"\r*\n|\r", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise failure(_not_text(name, line, error.encoding)) from None


def decode_lines(file: IO[bytes], name: str, strict: bool = True) -> Iterator[tuple[int, str]]:
    """Like `decode_text`, a numbered line at a time. `splitlines` would also split within a transcript."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    # Escapes put the fault on its own line, where an exception would come a whole buffer early.
    errors = "replace" if not strict else "surrogateescape" if encoding.startswith("utf-8") else "strict"
    number = 0
    try:
        with io.TextIOWrapper(file, encoding, errors, newline="\n") as text:
            for chunk in text:
                for line in chunk.rstrip("\r\n").split("\r"):
                    number += 1
                    if not line.isascii() and _UNDECODED.search(line):
                        raise CorpusError(_not_text(name, number, "utf-8"))
                    yield number, line.lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError:
        raise CorpusError(_not_text(name, number + 1, encoding)) from None


def compose(text: str) -> str:
    """Accents joined to their letters. Text with none to join stays, as NFC would also reorder Arabic's marks."""
    if text.isascii():
        return text
    composed = unicodedata.normalize("NFC", text)
    return composed if len(composed) < len(text) else text


def _not_text(name: str, line: int, encoding: str) -> str:
    return f"{name}:{line} is not {encoding.upper()} text. Save the file as UTF-8."
