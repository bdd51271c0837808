"""Writing samples, in stored order, into new shards."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from shardwriter.format.manifest import Shard
from shardwriter.jobs.prepare import Sample
from shardwriter.jobs.shard import ShardWriter
from shardwriter.storage.store import Store


class DatasetWriter:
    """Uploads one shard while the next is built."""

    def __init__(self, store: Store, new_shard: Callable[[int], ShardWriter]) -> None:
        self.without_phonemes: Counter[str] = Counter()
        self.without_word_ends: Counter[str] = Counter()
        self.symbols: set[str] = set()
        self.copied = 0
        self.phonemizer_ran = False
        self._store, self._new_shard = store, new_shard
        self._shard: ShardWriter | None = None
        self._uploader = ThreadPoolExecutor(1)
        self._uploads: list[Future[Shard]] = []

    def add(self, sample: Sample) -> None:
        if self._shard is None or self._shard.number != sample.item.shard:
            self._publish_shard()
            self._shard = self._new_shard(sample.item.shard)
        self._shard.add(sample)
        self.symbols.update(sample.phonemes or ())
        self.phonemizer_ran |= bool(sample.phonemes) and sample.item.utterance.phonemes is None
        self.copied += sample.audio is not None
        if sample.why_no_phonemes:
            self.without_phonemes[sample.why_no_phonemes] += 1
        if sample.why_no_word_ends:
            self.without_word_ends[sample.why_no_word_ends] += 1

    def finish(self) -> list[Shard]:
        self._publish_shard()
        return [upload.result() for upload in self._uploads]

    def close(self) -> None:
        self._uploader.shutdown()
        if self._shard:
            self._shard.close()

    def _publish_shard(self) -> None:
        if self._shard is None:
            return
        if self._uploads:
            self._uploads[-1].result()  # One at a time bounds the scratch space, and shows a failure early.
        self._uploads.append(self._uploader.submit(self._shard.publish, self._store))
        self._shard = None
