"""Lhotse's cuts, or its recordings with their supervisions: an utterance for each supervision."""

import re
from collections.abc import Iterator
from typing import Any

from shardwriter.corpora.layouts import shar
from shardwriter.corpora.names import join, name_of, parent_of, split_of
from shardwriter.corpora.tabular.columns import check_fields, choose_columns
from shardwriter.corpora.tabular.json_rows import Record, Rows, first_records, json_rows
from shardwriter.corpora.tabular.nested import cell_of, refuse_unread_text
from shardwriter.corpora.tabular.numbers import stated_number
from shardwriter.corpora.textgrids.tiers import crop
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.urls import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Alignment, Command, Interval, Rejected, TarMember, Utterance

EXPECTS = "cuts as JSON or JSON Lines"
OPTIONS = ("audio_root", "allow_commands", "columns")
RARE_OPTIONS = ("columns",)
OPEN_FORM = True
_LIBRIHEAVY = re.compile(r"libriheavy_cuts_(?:(small|medium|large)|\w+)\.jsonl(?:\.gz)?")
_OVERHANG_SECONDS = 0.1
_SAME_SECONDS = 1e-4


def find(source: CorpusSource) -> list[str]:
    of_tars = filter(None, (shar.cuts_of(source, tar) for tar in source.tars if source.named))
    kinds = {path: _kind(source, path) for path in (*source.manifests, *of_tars)}
    # Cuts repeat the supervisions that they were made from.
    return [path for path in kinds if kinds[path] == "cuts"] or [path for path in kinds if kinds[path]]


def find_unseen(source: CorpusSource) -> list[str]:
    """Libriheavy, whose folder also holds Libri-Light's tars, and Kaldi's form of the same cuts."""
    paths = source.named or [join(source.root, name) for name in source.files.listing(source.root).files]
    found = [path for path in paths if _LIBRIHEAVY.fullmatch(name_of(path))]
    others = [path for path in paths if path not in found and (source.named or "cuts" in name_of(path))]
    return [] if others else found


def find_beside_tars(source: CorpusSource) -> list[str]:
    """Shar. In a folder, the cuts whose tars are missing count too, so that they are reported."""
    of_tars = [cuts for tar in source.tars if (cuts := shar.cuts_of(source, tar))]
    if not of_tars or not _kind(source, of_tars[0]):
        return []
    return of_tars if source.named else list(filter(shar.is_cuts, source.manifests))


def _kind(source: CorpusSource, path: str) -> str | None:
    keys = {key for record in first_records(source, path, 3) for key in record}
    if "tracks" in keys or {"supervisions", "duration"} <= keys or {"recording", "type", "start"} <= keys:
        return "cuts"
    return "supervisions" if {"recording_id", "start"} <= keys and "supervisions" in name_of(path) else None


def read(source: CorpusSource, paths: list[str]) -> Items:
    check_fields(source.options.columns, ("text",))
    in_shar = set() if source.named or _LIBRIHEAVY.fullmatch(name_of(paths[0])) else set(find_beside_tars(source))
    depth = min(path.count("/") for path in paths)
    nearest = paths if source.named else [path for path in paths if path.count("/") == depth or path in in_shar]
    source.note_files("manifests", nearest)
    source.note_files("not read, being further down", [path for path in paths if path not in nearest])
    for path in nearest:
        yield from _Manifest(source, path).items()


class _Manifest:
    def __init__(self, source: CorpusSource, path: str) -> None:
        self._finder = AudioFinder(source, path)
        self._source, self._path, self._split = source, path, split_of(path)
        if (named := _LIBRIHEAVY.fullmatch(name_of(path))) and named[1]:
            self._split = "train"

    def items(self) -> Items:
        source, path = self._source, self._path
        is_cuts = _kind(source, path) == "cuts"
        cuts = shar.with_fields(source, path, json_rows(source, path)) if is_cuts else self._as_cuts()
        return self._finder.require_some(source.read_rows(path, cuts, self._read_cut))

    def _read_cut(self, cut: Record, place: str, number: int) -> list[Utterance | Rejected]:
        try:
            return [self._item(*part, number, place) for part in _supervisions(cut)]
        except UsageError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            return [Rejected(str(cut.get("id", place)), place, "malformed row", f"it is not a cut: {cause}")]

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
        if isinstance(found := _audio_source(cut, supervision), str):
            return Rejected(id, place, "unsupported", found)
        entry, channel = found
        audio: str | bytes | TarMember | Command | None
        if is_shar := entry["type"] == "shar":
            audio = entry["source"]
            if not isinstance(audio, bytes | TarMember) or _overhangs(cut, supervision):
                return Rejected(id, place, "unsupported", "not all of its audio is in its cut's member of the tar")
        elif entry["type"] == "command":
            audio = self._finder.command(entry["source"], number)
        elif (audio := self._finder.find(plain_path(entry["source"]))) is None:
            return self._finder.missing(id, place, redact(entry["source"]))
        recording = cut["recording"]
        start = max(round(float(cut.get("start", 0)) + float(supervision["start"]), 9), 0.0)
        end = round(float(cut.get("start", 0)) + float(supervision["start"]) + float(supervision["duration"]), 9)
        end = min(end, float(cut["duration"])) if is_shar else end
        is_whole = start == 0 and abs(end - float(recording.get("duration", -1))) < _SAME_SECONDS
        extra = {"gender": supervision.get("gender"), **(cut.get("custom") or {}), **(supervision.get("custom") or {})}
        return Utterance(
            id,
            audio,
            self._text(supervision, extra, place),
            _label(supervision.get("speaker")),
            language=_label(supervision.get("language")),
            start=None if is_whole else start,
            end=None if is_whole else end,
            duration=stated_number(end) if is_whole else None,
            channel=channel,
            alignment=_alignment(supervision.get("alignment") or {}, start, end),
            metadata={name: value for name, value in extra.items() if value is not None},
            split=self._split,
            # Shar's times count from the start of the cut, whose place in the recording is lost.
            recording=_label(cut["id"] if is_shar and not is_whole else recording.get("id")),
            source=place,
        )

    def _text(self, supervision: Record, custom: Record, place: str) -> str | None:
        given = self._source.options.columns
        if "text" in given:
            text = cell_of({**custom, **supervision}, given["text"]) if given["text"] else None
            if given["text"] and not isinstance(text, str):
                raise ValueError(f"it has no text under {given['text']}")
            return _label(text)
        if (text := supervision.get("text")) not in (None, ""):
            return _label(text)
        # Libriheavy has the book's text first, and then a recogniser's.
        name = choose_columns(custom, {}, ["text"], place).get("text", "texts.0")
        if isinstance(own := cell_of(custom, name), str):
            return _label(own)
        if text is None:
            refuse_unread_text(custom, (), place)
        return _label(text)


def _overhangs(cut: Record, supervision: Record) -> bool:
    start = float(supervision["start"])
    return max(-start, start + float(supervision["duration"]) - float(cut["duration"])) > _OVERHANG_SECONDS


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


def _audio_source(cut: Record, supervision: Record) -> tuple[Record, int | None] | str:
    """The source that holds the supervision's channel, and that channel's place in it, or why none does."""
    recording = cut.get("recording")
    if not recording:
        return "its cut is a mixture; save its audio first" if "mixed" in cut else "it has no recording"
    if changes := [one["name"] for one in recording.get("transforms") or () if one["name"] != "Resample"]:
        return f"its recording is changed by {changes[0]} as it is read; save its audio first"
    own = cut.get("channel")
    wanted = own if isinstance(own, int) else supervision.get("channel", own)
    channels = wanted if isinstance(wanted, list) else [wanted or 0]
    entry = next((one for one in recording["sources"] if set(channels) <= set(one["channels"])), None)
    if entry is None or 1 < len(channels) < len(entry["channels"]):
        return f"its channels {channels} are neither one channel nor one whole file"
    if entry["type"] not in ("file", "url", "command", "shar"):
        return f"its audio is of the type {entry['type']}; save it as files first"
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
