"""Lhotse's cuts, or its recordings with their supervisions: an utterance for each supervision."""

from collections.abc import Iterator
from typing import Any

from shardwriter.corpora.commands import command
from shardwriter.corpora.finder import AudioFinder, plain_path
from shardwriter.corpora.jsonrows import Record, Rows, first_records, json_rows
from shardwriter.corpora.names import join, name_of, parent_of, split_of
from shardwriter.corpora.source import Items, Source
from shardwriter.corpora.textgrid import crop
from shardwriter.errors import CorpusError
from shardwriter.storage.store import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Alignment, Command, Interval, Rejected, Utterance

EXPECTS = "cuts as JSON or JSON Lines"
OPTIONS = ("audio_root", "allow_commands")
_SAME_SECONDS = 1e-4


class _UnsupportedError(Exception):
    """Audio that only Lhotse itself can make."""


def find(source: Source) -> list[str]:
    kinds = {path: _kind(source, path) for path in source.manifests}
    # Cuts repeat the supervisions that they were made from.
    return [path for path in kinds if kinds[path] == "cuts"] or [path for path in kinds if kinds[path]]


def _kind(source: Source, path: str) -> str | None:
    keys = {key for record in first_records(source, path, 3) for key in record}
    if "tracks" in keys or {"supervisions", "duration"} <= keys or {"recording", "type", "start"} <= keys:
        return "cuts"
    return "supervisions" if {"recording_id", "start"} <= keys and "supervisions" in name_of(path) else None


def read(source: Source, paths: list[str]) -> Items:
    depth = min(path.count("/") for path in paths)
    nearest = paths if source.named else [path for path in paths if path.count("/") == depth]
    source.note_files("manifests", nearest)
    source.note_files("not read, being further down", [path for path in paths if path not in nearest])
    for path in nearest:
        manifest = _Manifest(source, path)
        yield from manifest.finder.require_some(manifest.items())


class _Manifest:
    def __init__(self, source: Source, path: str) -> None:
        self.finder = AudioFinder(source, path)
        self._source, self._path, self._split = source, path, split_of(path)

    def items(self) -> Items:
        name = self._source.relative(self._path)
        is_cuts = _kind(self._source, self._path) == "cuts"
        for number, cut in json_rows(self._source, self._path) if is_cuts else self._as_cuts():
            place = f"{name}:{number}"
            if isinstance(cut, str):
                yield Rejected(place, place, "malformed row", cut)
                continue
            try:
                yield from [self._item(*part, number, place) for part in _supervisions(cut)]
            except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                yield Rejected(str(cut.get("id", place)), place, "malformed row", f"it is not a cut: {cause}")

    def _as_cuts(self) -> Rows:
        path = join(parent_of(self._path), name_of(self._path).replace("supervisions", "recordings"))
        if not self._source.files.is_file(path):
            raise CorpusError(f"{redact(self._path)} needs {name_of(path)} beside it. Add that, or give the cuts.")
        recordings = {row.get("id"): row for _, row in json_rows(self._source, path) if isinstance(row, dict)}
        for number, row in json_rows(self._source, self._path):
            if isinstance(row, str):
                yield number, row
            else:
                yield number, {"supervisions": [row], "recording": recordings.get(str(row.get("recording_id")))}

    def _item(self, cut: Record, supervision: Record, number: int, place: str) -> Utterance | Rejected:
        id = str(supervision["id"])
        try:
            entry, channel = _audio_source(cut, supervision)
        except _UnsupportedError as error:
            return Rejected(id, place, "unsupported", str(error))
        audio: str | Command | None
        if entry["type"] == "command":
            audio = command(self._source, entry["source"], self._path, number)
        elif (audio := self.finder.find(plain_path(entry["source"]))) is None:
            return self.finder.missing(id, place, redact(entry["source"]))
        recording = cut["recording"]
        start = max(round(float(cut.get("start", 0)) + float(supervision["start"]), 9), 0.0)
        end = round(float(cut.get("start", 0)) + float(supervision["start"]) + float(supervision["duration"]), 9)
        is_whole = start == 0 and abs(end - float(recording.get("duration", -1))) < _SAME_SECONDS
        extra = {"gender": supervision.get("gender"), **(cut.get("custom") or {}), **(supervision.get("custom") or {})}
        return Utterance(
            id,
            audio,
            _label(supervision.get("text")),
            _label(supervision.get("speaker")),
            language=_label(supervision.get("language")),
            start=None if is_whole else start,
            end=None if is_whole else end,
            channel=channel,
            alignment=_alignment(supervision.get("alignment") or {}, start, end),
            metadata={name: value for name, value in extra.items() if value is not None},
            split=self._split,
            recording=_label(recording.get("id")),
            source=place,
        )


def _supervisions(cut: Record) -> Iterator[tuple[Record, Record]]:
    """Each with the cut that holds its audio. A cut with none is an utterance with no text."""
    tracks = [
        track for track in cut.get("tracks", ()) if "PaddingCut" not in (track.get("type"), track["cut"].get("type"))
    ]
    for track in tracks:
        # Tracks that overlap are a mixture, which is in no file.
        alone = all(other is track or not _overlap(track, other) for other in tracks)
        if alone or track["cut"].get("supervisions") or track is tracks[0]:
            for inner, supervision in _supervisions(track["cut"]):
                yield inner if alone else {"mixed": True}, supervision
    if not tracks:
        for supervision in cut.get("supervisions") or [{"id": cut["id"], "start": 0, "duration": cut.get("duration")}]:
            yield cut, supervision


def _overlap(one: Record, other: Record) -> bool:
    starts = [float(track.get("offset", 0)) for track in (one, other)]
    ends = [start + float(track["cut"].get("duration", 1e9)) for start, track in zip(starts, (one, other), strict=True)]
    return min(ends) - max(starts) > _SAME_SECONDS


def _audio_source(cut: Record, supervision: Record) -> tuple[Record, int | None]:
    """The source that holds the supervision's channel, and that channel's place in it."""
    recording = cut.get("recording")
    if not recording:
        raise _UnsupportedError(
            "its cut is a mixture; save its audio first" if "mixed" in cut else "it has no recording"
        )
    if changes := [one["name"] for one in recording.get("transforms") or () if one["name"] != "Resample"]:
        raise _UnsupportedError(f"its recording is changed by {changes[0]} as it is read; save its audio first")
    own = cut.get("channel")
    wanted = own if isinstance(own, int) else supervision.get("channel", own)
    channels = wanted if isinstance(wanted, list) else [wanted or 0]
    entry = next((one for one in recording["sources"] if set(channels) <= set(one["channels"])), None)
    if entry is None or 1 < len(channels) < len(entry["channels"]):
        raise _UnsupportedError(f"its channels {channels} are neither one channel nor one whole file")
    if entry["type"] not in ("file", "url", "command"):
        raise _UnsupportedError(f"its audio is of the type {entry['type']}; save it as files first")
    return entry, entry["channels"].index(channels[0]) if len(channels) < len(entry["channels"]) else None


def _alignment(tiers: Record, start: float, end: float) -> Alignment | None:
    """Lhotse times its alignments from the recording's start."""
    words, phones = (
        [interval for item in tiers.get(name) or tiers.get(name + "s") or () if (interval := _interval(item)).label]
        for name in ("word", "phone")
    )
    cropped = crop(Alignment(words, phones), start, end)
    return cropped if cropped and len(cropped.words) == len(words) else None


def _interval(item: Any) -> Interval:
    label, start, duration = (item["symbol"], item["start"], item["duration"]) if isinstance(item, dict) else item[:3]
    return Interval(float(start), float(start) + float(duration), compose(label.strip()))


def _label(value: Any) -> str | None:
    return None if value is None else compose(str(value).strip())
