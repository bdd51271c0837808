"""`pack --segment`: recordings become their pieces before any is placed in a shard."""

import pickle
import random
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec

from shardwriter.common.signals import raise_if_stopped
from shardwriter.errors import AudioError, CorpusError
from shardwriter.format.index import read_parquet
from shardwriter.format.manifest import Manifest
from shardwriter.format.removed import Removed
from shardwriter.jobs.execution.progress import show_progress
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.packing.append import unless_removed, whole_id
from shardwriter.jobs.packing.audio_source import AudioSource
from shardwriter.jobs.packing.hearing import Heard, Hearing, hear_each
from shardwriter.jobs.packing.prepare import check_duration
from shardwriter.jobs.packing.sources import can_be_cut
from shardwriter.jobs.packing.spool import Spool
from shardwriter.jobs.transaction import records
from shardwriter.jobs.transaction.part import Part
from shardwriter.jobs.transaction.rejects import DUPLICATE, HARMLESS, NO_SPEECH, TOO_SHORT
from shardwriter.jobs.transaction.summary import CutSummary
from shardwriter.jobs.transaction.workspace import RELEASE
from shardwriter.listening.detector import require_detector
from shardwriter.listening.pauses import Cuts
from shardwriter.storage.store import Store
from shardwriter.utterance import Rejected, Utterance


class Segmenter:
    """`recordings` is a spool of their own. Each one's cuts are left in the `store` until the commit.

    So a job that is run again finds them there, and so do the other parts.
    """

    def __init__(self, recordings: Spool, store: Store, seconds: tuple[float, float]) -> None:
        self.recordings, self._store, self._seconds = recordings, store, seconds
        self._counts: Counter[str] = Counter()
        self._stored: dict[str, set[int]] = {}
        self._results = sqlite3.connect("")  # On disk, once it is large.
        self._results.execute("CREATE TABLE results (number INTEGER PRIMARY KEY, pickled BLOB)")

    def takes(self, utterance: Utterance) -> bool:
        if can_be_cut(utterance):
            return True
        self._counts["left whole"] += utterance.start is None or utterance.position is None  # Else it is a piece.
        return False

    @cached_property
    def _made_by(self) -> object:
        """A job whose recordings all have subtitles needs no detector."""
        return RELEASE, require_detector(), self._seconds

    def pieces(
        self, audio: AudioSource, earlier: Manifest | None, removed: Mapping[str, Removed], part: Part, workers: Workers
    ) -> Generator[Utterance | Rejected]:
        """In the recordings' order, with the rejects. `removed` is empty if the job readmits, and so cuts all anew."""
        numbers = self.recordings.one_in_each_shard()
        self._stored = self._stored_origins(earlier) if earlier and removed else {}
        with show_progress("Cutting", len(numbers), workers.progress, unit="recordings") as advance:

            def settle(number: int, heard: Heard) -> None:
                raise_if_stopped()
                self._results.execute("INSERT INTO results VALUES (?, ?)", (number, pickle.dumps(heard)))
                advance(1)

            def unheard() -> Iterator[tuple[int, set[int]]]:
                order = _own_first(numbers, part)
                found = records.for_each(self._store, self._read, (self._path(number, audio) for number in order))
                for number, heard in zip(order, found, strict=True):
                    recording = self._recording(number)
                    origins, first = self._stored.get(recording.id, set()), recording.piece(0, 0, 1)
                    # With none of its pieces left, all were removed. Other limits would give its speech other ids.
                    if not origins and isinstance(gone := unless_removed(first, removed), Rejected):
                        heard = replace(gone, id=recording.id)
                    # Another part may have come to it meanwhile.
                    if heard := heard or self._read(self._path(number, audio)):
                        settle(number, heard)
                    else:
                        yield number, origins

            with closing(hear_each(Hearing(audio, self._seconds), self.recordings, unheard(), workers)) as results:
                for number, heard in results:
                    settle(number, self._kept(self._path(number, audio), heard))
        for number, pickled in self._results.execute("SELECT * FROM results ORDER BY number"):
            yield from self._pieces_of(self._recording(number), pickle.loads(pickled))

    def summary(self) -> CutSummary:
        counts = self._counts
        return CutSummary(
            recordings=counts["recordings"],
            seconds=counts["milliseconds"] / 1000,
            silent_seconds=(counts["milliseconds"] - counts["kept"] - counts["too short"]) / 1000,
            loud_seconds=counts["loud"] / 1000,
            too_short_seconds=counts["too short"] / 1000,
            cuts_within_speech=counts["within speech"],
            without_speaker=counts["without speaker"],
            left_whole=counts["left whole"],
            failed=counts["failed"],
        )

    def close(self) -> None:
        self._results.close()
        self.recordings.close()

    def _recording(self, number: int) -> Utterance:
        return next(self.recordings.tasks(number)).item().utterance

    def _path(self, number: int, audio: AudioSource) -> str:
        recording = self._recording(number)
        what = self.recordings.stamp(number), audio.channel_of(recording), sorted(self._stored.get(recording.id, ()))
        return f"{records.CUTS}/{records.digest([self._made_by, what])}.json"

    def _read(self, path: str) -> Heard | None:
        kind: Any = Cuts | bool
        return records.read(self._store, path, kind)

    def _kept(self, path: str, heard: Heard) -> Heard:
        """The first part's cuts stand, since another CPU may round otherwise. A fault may be gone by the next run."""
        if not heard or isinstance(heard, Rejected) or self._store.create(path, msgspec.json.encode(heard)):
            return heard
        return self._read(path) or heard

    def _stored_origins(self, earlier: Manifest) -> dict[str, set[int]]:
        """Of the files that the dataset has under these recordings' ids, whole or in pieces."""
        origins: defaultdict[str, set[int]] = defaultdict(set)
        for shard in earlier.shards:
            index = read_parquet(self._store, shard.files["index"])
            if "origin" not in index.column_names:
                continue
            fields = index.select(["id", "recording", "origin"]).to_pydict().values()
            for id, recording, origin in zip(*fields, strict=True):
                name = whole_id(id, recording) or id
                if origin is not None and (name in origins or self.recordings.has(name)):
                    origins[name].add(origin)
        return origins

    def _pieces_of(self, recording: Utterance, heard: Heard) -> Iterator[Utterance | Rejected]:
        def rejected(reason: str, detail: str) -> Rejected:
            return Rejected(recording.id, recording.source or "", reason, detail)

        if isinstance(heard, Cuts):
            try:
                check_duration(recording.duration, heard.milliseconds / 1000)
            except AudioError as error:
                heard = rejected(error.reason, str(error))
        if isinstance(heard, bool):
            if not heard:
                raise CorpusError(
                    f"Two different recordings have the id {recording.id!r}: one in {self._store}, one at "
                    f"{recording.source}. Give the new one its own name."
                )
            heard = rejected(DUPLICATE, "the dataset already has it")
        if isinstance(heard, Rejected):
            self._counts["failed"] += heard.reason not in HARMLESS
            yield heard
            return
        self._counts.update(
            {
                "recordings": 1,
                "milliseconds": heard.milliseconds,
                "kept": sum(end - start for start, end in heard.spans),
                "too short": sum(end - start for start, end in heard.too_short),
                "loud": heard.loud,
                "within speech": heard.within_speech,
                "without speaker": int(bool(heard.spans) and recording.speaker is None),
            }
        )
        for position, (start, end) in enumerate(heard.spans):
            yield recording.piece(position, start / 1000, end / 1000)
        for start, end in heard.too_short:
            yield rejected(TOO_SHORT, f"its speech from {start / 1000} to {end / 1000} s fits no --segment-seconds")
        if not (heard.spans or heard.too_short):
            yield rejected(NO_SPEECH, f"none is heard in its {heard.milliseconds / 1000:,.1f} s")


def _own_first(numbers: list[int], part: Part) -> list[int]:
    """No part waits for another. It goes on to what the others haven't done, and each does so in its own order."""
    others = [number for place, number in enumerate(numbers) if place % part.total != part.number]
    random.Random(part.number).shuffle(others)
    return [*part.share(numbers), *others]
