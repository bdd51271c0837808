"""WebDataset tars: each audio member with a .json or .txt of the same key."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from shardwriter.corpora.names import TRANSCRIPTS, ending_of, is_audio, name_of, split_ending, split_of
from shardwriter.corpora.tabular.columns import LABELS, RecordColumns, check_fields, require_columns, uncut
from shardwriter.corpora.tabular.json_rows import parse_record
from shardwriter.corpora.tabular.nested import refuse_unread_text
from shardwriter.corpora.transcripts import plain_transcript
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.corpora.tree.tars import read_members
from shardwriter.corpora.unread import refuse_texts_within
from shardwriter.errors import CorpusError, UsageError
from shardwriter.format.manifest import MANIFEST
from shardwriter.format.members import decode_alignment
from shardwriter.text.files import decode_text
from shardwriter.utterance import Rejected, TarMember, Utterance

EXPECTS = "tars of audio with .json or .txt"
OPTIONS = ("columns",)
OPEN_FORM = True
_FIELDS = (*LABELS, "start", "end")
_SECOND_ENDINGS = (".normalized", ".original", ".meta", ".metadata", ".audio", ".text")
# The members of a packed dataset's shards: KEY.json, KEY.flac and KEY.COLUMN.txt.
_PACKED_KEY = re.compile(r"\d{6,}-\d{6,}")
_PHONEMES, _ALIGNMENT = ".phonemes.txt", ".alignment.json"
_MOST_HELD_BYTES = 2**28


@dataclass
class _Group:
    """The members of one key. `small` is by ending."""

    key: str
    audio: dict[str, bytes | TarMember | None] = field(default_factory=dict)
    small: dict[str, bytes] = field(default_factory=dict)


def find(source: CorpusSource) -> list[str]:
    # Beside loose audio, a compressed tar is the download that it came from.
    return [path for path in source.tars if ending_of(path) == ".tar"] if source.has_audio else source.tars


def read(source: CorpusSource, paths: list[str]) -> Items:
    check_fields(source.options.columns, _FIELDS)
    source.note_files("tars", paths)
    columns = RecordColumns(uncut(source.options.columns), _FIELDS)
    checked = False
    for path in paths:
        name, split = source.relative(path), split_of(path)
        strays: list[str] = []
        by_text: Counter[bool] = Counter()
        for group in _groups(source, path, strays):
            place = f"{name}#{group.key}"
            try:
                id, fields = _fields(source, group, columns, place, check=not checked)
            except CorpusError as error:
                yield Rejected(group.key, place, "unreadable transcript", str(error))
                continue
            checked = checked or ".json" in group.small
            fields["split"] = fields.get("split") or split
            if group.audio:
                by_text[bool(fields.get("text") or fields.get("phonemes"))] += 1
            else:
                strays += [group.key + ending for ending in group.small]
                yield Rejected(id, place, "missing", "the tar has no audio of this key")
            for member, audio in group.audio.items():
                own = id + member.removeprefix(group.key) if len(group.audio) > 1 else id
                if audio is None:
                    yield Rejected(own, place, "unsupported", f"{member} is a link or is sparse, not a plain file")
                else:
                    yield Utterance(own, audio, source=f"{name}#{member}", **fields)
        if by_text[False] > by_text[True] and not source.options.waives("text"):
            refuse_texts_within(name, strays)


def _fields(
    source: CorpusSource, group: _Group, known: RecordColumns, place: str, check: bool
) -> tuple[str, dict[str, Any]]:
    id, fields = None, {}
    ending = next((one for one in TRANSCRIPTS if one in group.small and one != ".json"), None)
    if ".json" in group.small:
        record = parse_record(decode_text(group.small[".json"], place + ".json"))
        if isinstance(record, str):
            raise CorpusError(f"its .json can't be read: {record}")
        columns = known.of(record, place)
        if check:
            require_columns(source.options.columns, record, place)
            source.note(f"columns: {columns}")
        try:
            id, fields = columns.label(record, "id"), columns.fields(record)
            fields["start"], fields["end"] = columns.span(record, place)
        except ValueError as error:
            raise CorpusError(str(error)) from None
        # Emilia's path to where the audio once lay.
        fields["metadata"].pop("wav", None)
        if _PACKED_KEY.fullmatch(name_of(group.key)) and isinstance(record.get("metadata"), dict):
            _refuse_stale_splits(source, place)
            _unwrap(fields)
        elif group.audio and not (ending or {"text", "phonemes"} & {*columns.chosen, *source.options.columns}):
            refuse_unread_text(record, columns.chosen.values(), place + ".json")
    if _PHONEMES in group.small and not fields.get("phonemes") and source.options.columns.get("phonemes") != "":
        fields["phonemes"] = decode_text(group.small[_PHONEMES], place + _PHONEMES).split() or None
    if _ALIGNMENT in group.small:
        try:
            fields["alignment"] = decode_alignment(group.small[_ALIGNMENT])
        except (msgspec.DecodeError, UnicodeError):
            source.note(f"members that end in {_ALIGNMENT} and aren't words and phones in time are not read")
    if ending and not fields.get("text"):
        fields["text"] = plain_transcript(decode_text(group.small[ending], place + ending))
    return id or group.key, fields


def _refuse_stale_splits(source: CorpusSource, place: str) -> None:
    if not source.options.waives("split"):
        raise UsageError(
            f"{place} is a sample of a packed dataset, and only that dataset's {MANIFEST} leads to its present split. "
            "Give the dataset's folder, or read these tars with no splits by --column split=."
        )


def _unwrap(fields: dict[str, Any]) -> None:
    """A packed sample's .json has its metadata under one key, beside facts about its audio."""
    facts = fields["metadata"]
    for name, kind in (("recording", str), ("position", int)):
        if isinstance(facts.get(name), kind):
            fields.setdefault(name, facts.pop(name))
    rest = {
        name: value for name, value in facts.items() if name not in ("metadata", "num_samples", "sample_rate", "split")
    }
    fields["metadata"] = rest | facts.get("metadata", {})


def _groups(source: CorpusSource, path: str, strays: list[str]) -> Iterator[_Group]:
    """A key's members lie together in a WebDataset. In a tar of a folder they may not, and then wait for the end."""
    waiting: dict[str, _Group] = {}
    in_order, held = True, 0
    for name, content in read_members(source.files, path, lambda name: ending_of(name) in TRANSCRIPTS, is_audio):
        if name_of(name).startswith("."):
            continue
        if not (is_audio(name) or isinstance(content, bytes)):
            source.note(f"members that end in {ending_of(name) or 'nothing'} are not read")
            strays.append(name)
            continue
        key, ending = _split_key(name)
        owner, column = split_ending(key)
        if column[1:2].isalpha() and owner in waiting and _PACKED_KEY.fullmatch(name_of(owner)) and not is_audio(name):
            source.note(f"members that end in {name.removeprefix(owner)} are not read")
            continue
        group = waiting.get(key)
        if group and (name in group.audio or ending in group.small):
            yield waiting.pop(key)
        elif not group and waiting:
            last = next(reversed(waiting.values()))
            in_order = in_order and bool(last.audio and last.small)
            if in_order or held > _MOST_HELD_BYTES:
                yield from waiting.values()
                waiting, held = {}, 0
        group = waiting.setdefault(key, _Group(key))
        if is_audio(name):
            group.audio[name] = content
        elif isinstance(content, bytes):
            group.small[ending] = content
        held += len(content) if isinstance(content, bytes) else 512
    yield from waiting.values()


def _split_key(name: str) -> tuple[str, str]:
    """WebDataset ends a key at the first dot, but WeNet's and Emilia's keys can hold dots."""
    key, ending = split_ending(name)
    shorter, second = split_ending(key)
    if second + ending in (_PHONEMES, _ALIGNMENT):
        return shorter, second + ending
    if second.lower() in _SECOND_ENDINGS or (is_audio(key) and not is_audio(name)):
        kept = second if second in (".normalized", ".original") else ""
        return shorter, kept + ending.lower()
    return key, ending.lower()
