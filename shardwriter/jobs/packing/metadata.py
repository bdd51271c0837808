"""Which metadata fields go into the index. The others stay in each sample's JSON alone."""

from collections.abc import Mapping, Sequence
from typing import Any

_MAX_CHARACTERS = 256
_MAX_FIELDS = 128


class MetadataTypes:
    """A value that `is_copied` comes from a dataset, whose fields have no limits, since `update` sets none."""

    def __init__(self) -> None:
        self._kinds: dict[str, set[str]] = {}
        self._copied: dict[str, str] = {}

    def expect(self, datasets: Sequence[Mapping[str, str]]) -> None:
        """The types of the datasets that are copied. A field keeps its own, where they agree."""
        for name in (name for types in datasets for name in types):
            self._kinds[name], kinds = set(), {types[name] for types in datasets if name in types}
            if len(kinds) == 1:
                self._copied[name] = min(kinds)

    def note(self, metadata: Mapping[str, Any], is_copied: bool) -> None:
        for name, value in metadata.items():
            if value is not None and (name in self._kinds or len(self._kinds) < _MAX_FIELDS):
                self._kinds.setdefault(name, set()).add(_kind(value, is_copied))

    def indexable(self, stored: Mapping[str, str]) -> dict[str, str]:
        """Each field's type: the dataset's if it has the field, and a number if any value is, since "NA" is a gap."""
        types, stored = {}, {**self._copied, **stored}
        for name, kinds in ((name, kinds) for name, kinds in self._kinds.items() if kinds):
            is_plain = kinds.isdisjoint(("other", "long"))
            if stored.get(name) in ("str", "bool"):
                types[name] = stored[name]
            elif name in stored or (kinds & {"int", "float"} and is_plain):
                types[name] = "float" if "float" in (*kinds, self._copied.get(name)) else "int"
            elif len(kinds) == 1 and is_plain:
                types[name] = min(kinds)
        return types

    def with_gaps(self, types: Mapping[str, str]) -> list[str]:
        """The fields of which some values aren't of the indexed type."""
        return [name for name, kind in types.items() if not all(_fits(own, kind) for own in self._kinds[name])]


def indexed_value(value: Any, kind: str, is_copied: bool) -> Any:
    return value if _fits(_kind(value, is_copied), kind) else None


def _fits(kind: str, indexed: str) -> bool:
    return kind == indexed or (kind, indexed) in (("int", "float"), ("long", "str"))


def _kind(value: Any, is_copied: bool) -> str:
    if isinstance(value, str) and len(value) > _MAX_CHARACTERS:
        return "long" if is_copied else "other"
    too_large = isinstance(value, int) and abs(value) > 2**53
    return "other" if too_large or isinstance(value, list | dict) else type(value).__name__
