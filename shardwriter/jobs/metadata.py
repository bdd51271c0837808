"""Which metadata fields go into the index. The others stay in each sample's JSON alone."""

from collections.abc import Mapping
from typing import Any

_MAX_CHARACTERS = 256
_MAX_FIELDS = 128


class MetadataTypes:
    def __init__(self) -> None:
        self._kinds: dict[str, set[str]] = {}

    def note(self, metadata: Mapping[str, Any]) -> None:
        for name, value in metadata.items():
            if value is not None and (name in self._kinds or len(self._kinds) < _MAX_FIELDS):
                self._kinds.setdefault(name, set()).add(_kind(value))

    def indexable(self) -> dict[str, str]:
        """Short scalars, of one type throughout."""
        types = {name: kinds - {"int"} if "float" in kinds else kinds for name, kinds in self._kinds.items()}
        return {name: min(kinds) for name, kinds in types.items() if len(kinds) == 1 and "other" not in kinds}


def _kind(value: Any) -> str:
    too_long = isinstance(value, str) and len(value) > _MAX_CHARACTERS
    too_large = isinstance(value, int) and abs(value) > 2**53
    return "other" if too_long or too_large or isinstance(value, list | dict) else type(value).__name__
