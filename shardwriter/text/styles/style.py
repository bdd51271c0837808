"""What a built-in phonemizer consists of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from shardwriter.text.inventory import UnreadableError
from shardwriter.text.symbols import WORD_BREAK
from shardwriter.text.voices import require_voice


@dataclass(frozen=True)
class Style:
    """A way to turn text into symbols. It is called as a user's own phonemizer is.

    Attributes:
        read: A text's symbols, given its voice or language. It may raise UnreadableError.
        recorded: What a dataset records: the name, a space, and the versions that the symbols depend on.
        table: The symbols that a vocabulary begins with, so that datasets which are packed apart agree on their ids.
        has_voices: Whether `read` takes one of espeak-ng's voices.
        require: Raises UsageError if a package is missing.
    """

    name: str
    read: Callable[[str, str], list[str]]
    recorded: Callable[[], str]
    table: Callable[[], Sequence[str]]
    has_voices: bool = True
    require: Callable[[], None] = lambda: None

    def __call__(self, texts: list[str], language: str) -> list[list[str]]:
        language = require_voice(language) if self.has_voices else language
        return [self._readable_symbols(text, language) for text in texts]

    def _readable_symbols(self, text: str, language: str) -> list[str]:
        try:
            return self.read(text, language) if text.strip() else []
        except UnreadableError:
            return []


def with_breaks(symbols: Iterable[str]) -> list[str]:
    """Stored symbols lie between spaces, so a space can't be one."""
    return [WORD_BREAK if symbol.isspace() else symbol for symbol in symbols]


def release_of(package: str) -> str:
    return f"{package} {'.'.join(version(package).split('.')[:2])}"
