"""From an utterance to a sample: its audio, and then each kind of column, in any process."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardwriter.errors import AudioError
from shardwriter.format.manifest import PackSettings
from shardwriter.format.members import AUDIO, CODES, JSON, decode_array
from shardwriter.format.stored import Place, read_places
from shardwriter.format.tar import Extent
from shardwriter.jobs.columns.kind import ColumnKind, Draft
from shardwriter.jobs.packing.audio_source import AudioSource
from shardwriter.jobs.packing.items import Placed, Spooled
from shardwriter.storage.store import Store
from shardwriter.utterance import Rejected, TarMember, Utterance

# Corpora round their durations, and decoders differ on padding.
_DURATION_SLACK_SECONDS, _DURATION_SLACK_SHARE = 0.5, 0.02


@dataclass(kw_only=True)
class NewSample(Draft):
    """Audio that stays in its own tar is `adopted`, and not among its values. Nor are its `copied` columns."""

    item: Placed
    adopted: Extent | None = None
    gain: float = 1.0
    copied: dict[str, bytes] = field(default_factory=dict)

    def as_json(self, split: str | None) -> dict[str, Any]:
        utterance = self.item.utterance
        start, end = utterance.start, utterance.end
        if (start, end, utterance.offset) != (None, None, None):
            start = (utterance.offset or 0.0) + (start or 0.0) + self.trimmed_seconds
            end = start + self.seconds if end is None or abs(end - start - self.seconds) > 0.001 else end
        stored, metadata = utterance.stored, utterance.metadata or {}
        if stored:
            metadata = {name: value for name, value in metadata.items() if name not in stored.attached}
            end = stored.facts["end"] if stored.facts else end
        optional = {
            "split": split,
            "recording": utterance.recording,
            "position": utterance.position,
            "start": start,
            "end": end,
            "gain": None if self.gain == 1 else self.gain,
            "metadata": metadata,
        }
        return self.facts | {name: value for name, value in optional.items() if value is not None}


@dataclass(frozen=True)
class Preparer:
    """`kinds` are by column. Each sees the values of those before it. Copied codes are cut to `codebooks`."""

    audio: AudioSource
    settings: PackSettings
    kinds: Mapping[str, ColumnKind]
    codebooks: int | None = None

    def __call__(self, tasks: list[Spooled]) -> list[NewSample | Rejected]:
        items, store = [task.item() for task in tasks], Store(self.audio.scratch, self.audio.storage_options, named=())
        return list(map(self._prepare, items, _stored_members(store, [item.utterance for item in items])))

    def _prepare(self, item: Placed, copied: dict[str, bytes]) -> NewSample | Rejected:
        utterance, settings = item.utterance, self.settings
        if CODES in copied:
            utterance = replace(utterance, codes=decode_array(copied.pop(CODES))[: self.codebooks])
        facts = {
            "id": utterance.id,
            "text": utterance.text,
            "speaker": utterance.speaker,
            "language": utterance.language or settings.language,
            "num_samples": None,
            "sample_rate": None,
        }
        is_assumed = utterance.language is None and settings.assumes_english
        sample = NewSample(item=item, facts=facts, values={JSON: facts}, assumes_language=is_assumed, copied=copied)
        try:
            if AUDIO in copied:
                self._copy_audio(sample, copied.pop(AUDIO))
            elif utterance.audio is not None:
                self._take_audio(sample)
            for name, kind in self.kinds.items():
                sample.take(name, kind.given(utterance, sample) or kind.make(sample))
            check_duration(utterance.duration, sample.untrimmed_seconds or sample.seconds)
        except AudioError as error:
            return Rejected(utterance.id, utterance.source or "", error.reason, str(error))
        sample.values[JSON], sample.decoded_audio = sample.as_json(utterance.split), None
        return sample

    def _copy_audio(self, sample: NewSample, data: bytes) -> None:
        """It isn't decoded, since its dataset knows all that the index needs."""
        utterance = sample.item.utterance
        assert isinstance(utterance.audio, TarMember) and utterance.stored and utterance.stored.facts  # noqa: PT018
        facts = utterance.stored.facts
        sample.values[AUDIO], sample.gain = data, facts["gain"] or 1.0
        sample.seconds = facts["num_samples"] / facts["sample_rate"]
        if sample.seconds > self.audio.max_seconds:
            raise AudioError(f"longer than --max-seconds, which is {self.audio.max_seconds:g}", "too long")
        sample.facts.update(num_samples=facts["num_samples"], sample_rate=facts["sample_rate"])
        sample.fields.update({"audio.format": utterance.audio.name.rpartition(".")[2], "origin": utterance.origin})

    def _take_audio(self, sample: NewSample) -> None:
        utterance, stored = sample.item.utterance, self.audio.read(sample.item)
        if self.audio.adopts and stored.is_original and isinstance(utterance.audio, TarMember):
            sample.adopted = Extent(utterance.audio.offset, len(stored.data), zlib.crc32(stored.data))
        else:
            sample.values[AUDIO] = stored.data
        sample.decoded_audio, sample.gain = (stored.wave, stored.sample_rate), stored.gain
        sample.trimmed_seconds, sample.untrimmed_seconds = stored.trimmed_seconds, stored.untrimmed_seconds
        sample.seconds = len(stored.wave) / stored.sample_rate
        sample.facts.update(num_samples=len(stored.wave), sample_rate=stored.sample_rate)
        # With an offset, its start counts from another file than this one.
        origin = stored.origin if utterance.offset is None and utterance.origin is None else utterance.origin
        sample.fields.update({"audio.format": stored.format, "origin": origin})


def _stored_members(store: Store, utterances: Sequence[Utterance]) -> list[dict[str, bytes]]:
    """For each, the checked bytes that are copied from its dataset. They are read together."""
    wanted: list[tuple[int, str, TarMember]] = []
    for place, one in enumerate(utterances):
        if one.stored:
            audio = {AUDIO: one.audio} if one.stored.facts and isinstance(one.audio, TarMember) else {}
            wanted += [(place, column, member) for column, member in {**one.stored.members, **audio}.items()]
    found: list[dict[str, bytes]] = [{} for _ in utterances]
    if wanted:
        places = [Place(one.tar, one.offset, one.size, one.crc32 or 0) for _, _, one in wanted]
        ids, columns = [utterances[place].id for place, _, _ in wanted], [column for _, column, _ in wanted]
        for (place, column, _), data in zip(wanted, read_places(store, places, ids, columns), strict=True):
            found[place][column] = data or b""
    return found


def check_duration(stated: float | None, seconds: float) -> None:
    if stated is None or (stated.is_integer() and abs(stated - seconds) < 1):
        return
    if abs(stated - seconds) > _DURATION_SLACK_SECONDS + _DURATION_SLACK_SHARE * seconds:
        raise AudioError(
            f"its duration is given as {stated:g} s, but it lasts {seconds:.2f} s. If it is a span of a recording, "
            "name its times with --column start=NAME. If the durations are wrong, give --column duration=",
            "wrong duration",
        )
