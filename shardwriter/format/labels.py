"""What the catalog says of a sample and its JSON may not, since later jobs change only the catalog."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from shardwriter.format.index import METADATA_PREFIX
from shardwriter.format.where import DURATION, Fields


class Labels(NamedTuple):
    split: str | None
    duration: float
    metadata: dict[str, Any]

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Labels":
        """From a row that has the `label_fields`."""
        metadata = {
            field.removeprefix(METADATA_PREFIX): value
            for field, value in row.items()
            if value is not None and field.startswith(METADATA_PREFIX)
        }
        return cls(row["split"], row[DURATION], metadata)

    def over(self, packed: Mapping[str, Any]) -> dict[str, Any]:
        """All of the sample's metadata, given its JSON's. A whole number stays one, in a field of floats too."""
        return {**packed, **{name: new for name, new in self.metadata.items() if not _same(packed.get(name), new)}}


def _same(packed: Any, catalogued: Any) -> bool:
    return bool(packed == catalogued) and isinstance(packed, bool) == isinstance(catalogued, bool)


def label_fields(fields: Fields) -> list[str]:
    return ["split", DURATION, *(field for field in fields.manifest.catalog if field.startswith(METADATA_PREFIX))]


def by_shard(fields: Fields, *more: str) -> Iterator[pa.Table]:
    """For each shard, its samples' `label_fields` and `more` of the catalog."""
    return fields.tables([*label_fields(fields), *more], [shard.samples for shard in fields.manifest.shards])
