"""Writing samples, in stored order, into a dataset's shards."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from shardwriter.format.manifest import CodecInfo, Manifest, Shard
from shardwriter.jobs.commit import commit, remove_dataset
from shardwriter.jobs.prepare import Sample
from shardwriter.jobs.rejects import Rejects
from shardwriter.jobs.shard import ShardWriter
from shardwriter.storage.store import Store


class DatasetWriter:
    """Uploads one shard while the next is built. `replaced` is removed only when the first is ready."""

    def __init__(
        self,
        store: Store,
        scratch: Path,
        codec: CodecInfo | None,
        metadata_types: Mapping[str, str],
        replaced: Manifest | None,
    ) -> None:
        self.without_phonemes: Counter[str] = Counter()
        self._store, self._scratch, self._replaced = store, scratch, replaced
        self._codec, self._metadata_types = codec, metadata_types
        self._symbols: set[str] = set()
        self._shard: ShardWriter | None = None
        self._uploader = ThreadPoolExecutor(1)
        self._uploads: list[Future[Shard]] = []

    def add(self, sample: Sample) -> None:
        if self._shard is None or self._shard.number != sample.item.shard:
            self._publish_shard()
            self._shard = ShardWriter(sample.item.shard, self._scratch, self._codec, self._metadata_types)
        self._shard.add(sample)
        self._symbols.update(sample.phonemes or ())
        if sample.why_no_phonemes:
            self.without_phonemes[sample.why_no_phonemes] += 1

    def commit(self, phonemizer: str | None, rejects: Rejects) -> Manifest:
        self._publish_shard()
        if not self._uploads:
            raise rejects.failure("Every input was rejected", "Mend them and run again.")
        return commit(
            self._store,
            [upload.result() for upload in self._uploads],
            codec=self._codec,
            phonemizer=phonemizer,
            symbols=self._symbols,
            metadata_types=self._metadata_types,
            rejects=rejects,
            scratch=self._scratch,
        )

    def close(self) -> None:
        self._uploader.shutdown()
        if self._shard:
            self._shard.close()

    def _publish_shard(self) -> None:
        if self._shard is None:
            return
        if self._uploads:
            self._uploads[-1].result()  # One at a time bounds the scratch space, and shows a failure early.
        elif self._replaced:
            remove_dataset(self._store, self._replaced)
        self._uploads.append(self._uploader.submit(self._shard.publish, self._store))
        self._shard = None
