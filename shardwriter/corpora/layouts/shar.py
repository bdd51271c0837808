"""Lhotse's Shar: cuts.000000.jsonl.gz, with each field in a file of the same number and in the same order."""

import re
from collections.abc import Iterator

from shardwriter.corpora.names import ending_of, join, name_of, parent_of, split_ending
from shardwriter.corpora.tabular.json_rows import Record, Rows, json_rows
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.corpora.tree.tars import read_members
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact
from shardwriter.utterance import TarMember

_NAME = re.compile(r"(\w+?)((?:\.\d+)?)\.(tar|jsonl(?:\.gz)?)")
_NO_AUDIO = (".json", ".nodata", ".nometa")


def _kin(source: CorpusSource, path: str) -> dict[str, str]:
    """Each field's file of the same shard."""
    if not (own := _NAME.fullmatch(name_of(path))):
        return {}
    names = (_NAME.fullmatch(name) for name in source.files.listing(parent_of(path)).files if own[2] in name)
    return {name[1]: join(parent_of(path), name[0]) for name in names if name and name[2] == own[2]}


def is_cuts(path: str) -> bool:
    return bool(re.fullmatch(r"cuts(\.\d+)?\.jsonl(\.gz)?", name_of(path)))


def cuts_of(source: CorpusSource, tar: str) -> str | None:
    own, names = _NAME.fullmatch(name_of(tar)), source.files.listing(parent_of(tar)).file_names
    wanted = [f"cuts{own[2]}.jsonl.gz", f"cuts{own[2]}.jsonl"] if own and own[1] == "recording" else []
    return next((join(parent_of(tar), name) for name in wanted if name in names), None)


def with_fields(source: CorpusSource, path: str, rows: Rows) -> Rows:
    """The cuts, with their audio as their source and with the fields of the files beside them as `custom`."""
    kin = _kin(source, path) if is_cuts(path) else {}
    tar = kin.get("recording", "")
    members = read_members(source.files, tar, lambda _: False, lambda name: ending_of(name) not in _NO_AUDIO)
    extras = {field: json_rows(source, one) for field, one in kin.items() if field != "cuts" and ".jsonl" in one[-9:]}
    for number, cut in rows:
        beside = {field: next(lines, (0, ""))[1] for field, lines in extras.items()}
        if isinstance(cut, dict) and (entry := _placeholder(cut)) is not None:
            if not tar.endswith(".tar"):
                raise CorpusError(
                    f"{redact(path)}:{number} has its audio in a Shar tar, but there is no recording.*.tar of its "
                    "number beside it. Put that there."
                )
            entry["source"] = _audio_of(members, str(cut.get("id")), tar)
            for field, row in beside.items():
                if isinstance(row, dict) and row.get("cut_id") == cut.get("id") and field in row:
                    own = cut.get("custom")
                    cut["custom"] = (own if isinstance(own, dict) else {}) | {field: row[field]}
        yield number, cut


def _placeholder(cut: Record) -> Record | None:
    match cut:
        case {"recording": {"sources": [{"type": "shar"} as entry]}} if isinstance(entry, dict):
            return entry
    return None


def _audio_of(members: Iterator[tuple[str, bytes | TarMember | None]], id: str, tar: str) -> bytes | TarMember:
    for name, member in members:
        if member is not None and split_ending(name)[0] == id:
            return member
    raise CorpusError(f"{redact(tar)} has no audio for the cut {id!r} at its place. Write the shard again.")
