"""Text files as people's editors save them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from shardwriter.errors import CorpusError, SpeechShardsError


def read_text(path: Path, failure: type[SpeechShardsError] = CorpusError) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, with every line ending as a newline."""
    try:
        data = path.read_bytes()
        return re.sub(r"\r*\n|\r", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise failure(f"Can't read {path}: {error.strerror}. Check its path and rights.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise failure(f"{path}:{line} is not {error.encoding.upper()} text. Save the file as UTF-8.") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank, with their numbers. `splitlines` would also split within a transcript."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line := line.lstrip("\ufeff").strip(" \t\x1a"):
            yield number, line
