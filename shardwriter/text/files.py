"""Text files as people's editors save them."""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from shardwriter.common.limits import MAX_LINE_BYTES
from shardwriter.errors import CorpusError, SpeechShardsError

# The csv module ends a row with \r\r\n on Windows, unless it is told not to.
_LINE_END = re.compile(r"\r*\n|\r")


def as_text(file: IO[bytes], strict: bool = True) -> IO[str]:
    """The one place where a user's bytes become text: UTF-8 or UTF-16, with or without a byte order mark."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return io.TextIOWrapper(file, encoding, "strict" if strict else "replace", newline="")


def read_text(path: Path, failure: type[SpeechShardsError] = CorpusError) -> str:
    try:
        return decode_text(path.read_bytes(), str(path), failure)
    except OSError as error:
        raise failure(f"Can't read {path}: {error.strerror}. Check its path and rights.") from error


def decode_text(data: bytes, name: str, failure: type[SpeechShardsError] = CorpusError) -> str:
    """With every line ending as a newline."""
    try:
        return _LINE_END.sub("\n", as_text(io.BytesIO(data)).read())
    except UnicodeDecodeError as error:
        raise failure(_not_text(name, 0, error)) from None


def decode_lines(file: IO[bytes], name: str, strict: bool = True) -> Iterator[tuple[int, str]]:
    """Each line with its number. Unless `strict`, any bytes pass, and the file ends within a line that is too long."""
    number, previous = 0, ""
    try:
        with as_text(file, strict) as text:
            for line in iter(partial(text.readline, MAX_LINE_BYTES + 1), ""):
                if line != "\r\n" or not previous.endswith("\r"):
                    number += 1
                    # A character takes up to four bytes.
                    is_long = len(line) * 4 > MAX_LINE_BYTES and len(line.encode()) > MAX_LINE_BYTES
                    if is_long and strict:
                        raise CorpusError(
                            f"{name}:{number} is longer than the {MAX_LINE_BYTES >> 20} MiB that a line may be. "
                            "Write one utterance on each line."
                        )
                    yield number, line.lstrip("\ufeff").rstrip("\r\n\x1a")
                    if is_long:
                        return
                previous = line
    except UnicodeDecodeError as error:
        raise CorpusError(_not_text(name, number, error)) from None


def compose(text: str) -> str:
    """Accents joined to their letters. Text with none to join stays, as NFC would also reorder Arabic's marks."""
    if text.isascii():
        return text
    composed = unicodedata.normalize("NFC", text)
    return composed if len(composed) < len(text) else text


def _not_text(name: str, lines_read: int, error: UnicodeDecodeError) -> str:
    """The error holds the bytes that followed the lines that were read."""
    line = lines_read + len(_LINE_END.split(error.object[: error.start].decode(error.encoding)))
    return f"{name}:{line} is not {error.encoding.upper()} text. Save the file as UTF-8."
