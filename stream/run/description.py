"""All that a loader knows of its run without reading a batch. A server sends this to its clients."""

from dataclasses import replace

import msgspec

from shardwriter.format.manifest import CodecInfo
from stream.catalog.table import digest
from stream.plan.position import Batching
from stream.run.run import Run
from stream.run.state import Identity, differences, identify

PROTOCOL = 1


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """Servers with one `fingerprint` give the same batches."""

    protocol: int
    fingerprint: str
    identity: Identity
    layout: Batching
    vocab: dict[str, int]
    codec: CodecInfo | None
    frame_rate: float
    excluded: dict[str, int]
    max_failures: int
    transforms: tuple[str, ...] = ()

    def differences(self, other: "Description") -> list[str]:
        budget = ["the budget"] if self.layout != other.layout else []
        return differences(self.identity, other.identity) + budget or [
            "the added columns, the sources' types, extra or on_error"
        ]


def describe(run: Run) -> Description:
    identity, layout = identify(run), replace(run.layout, world_size=1)
    # A state doesn't follow columns that were added later, but the batches do.
    roles = [f"index/{name}" for name in (*(name for _, name in run.recipe.columns), *run.extras.columns)]
    added: list[object] = [
        [shard.files[role].sha256 for shard in table.manifest.shards for role in roles if role in shard.files]
        for table in run.tables
    ]
    if names := run.options.extra_names:
        added += names, run.options.missing_extra, [table.fingerprint for table in run.tables]
    return Description(
        protocol=PROTOCOL,
        fingerprint=digest(identity, layout, added, [source.type for source in run.sources], run.options.on_error),
        identity=identity,
        layout=layout,
        vocab=run.context.vocabulary.ids,
        codec=run.context.codec,
        frame_rate=float(run.frame_rate),
        excluded=run.excluded,
        max_failures=run.options.max_failures,
        transforms=tuple(dict.fromkeys(run.recipe.transform_prefixes.values())),
    )
