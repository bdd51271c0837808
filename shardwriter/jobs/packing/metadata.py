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

    def indexable(self, stored: Mapping[str, str]) -> dict[str, str]:
        """Each field's type: the dataset's if it has the field, and a number if any value is, since "NA" is a gap."""
        types = {}
        for name, kinds in self._kinds.items():
            if stored.get(name) in ("str", "bool"):
                types[name] = stored[name]
            elif name in stored or (kinds & {"int", "float"} and "other" not in kinds):
                types[name] = "float" if "float" in kinds else "int"
            elif len(kinds) == 1 and "other" not in kinds:
                types[name] = min(kinds)
        return types

    def with_gaps(self, types: Mapping[str, str]) -> list[str]:
        """The fields of which some values aren't of the indexed type."""
        return [name for name, kind in types.items() if not all(_fits(own, kind) for own in self._kinds[name])]


def indexed_value(value: Any, kind: str) -> Any:
    return value if _fits(_kind(value), kind) else None


def _fits(kind: str, indexed: str) -> bool:
    return kind == indexed or (kind, indexed) == ("int", "float")


def _kind(value: Any) -> str:
    too_long = isinstance(value, str) and len(value) > _MAX_CHARACTERS
    too_large = isinstance(value, int) and abs(value) > 2**53
    return "other" if too_long or too_large or isinstance(value, list | dict) else type(value).__name__
