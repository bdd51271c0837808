"""A table whose audio lies in tars beside it, as in NeMo's tarred sets."""

import re
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

from shardwriter.corpora.layouts import table as tables
from shardwriter.corpora.names import is_tar, join, less_audio_ending, name_of, parent_of, split_of
from shardwriter.corpora.tabular.columns import USUAL, check_fields
from shardwriter.corpora.tabular.json_rows import Record, first_records
from shardwriter.corpora.tabular.open import TableFile
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.corpora.tree.tar_index import TarIndex
from shardwriter.corpora.tree.tars import has_only_audio
from shardwriter.utterance import Rejected, TarMember, Utterance

EXPECTS = "a manifest beside tars of its audio, as NeMo writes them"
OPTIONS = ("columns",)
OPEN_FORM = True
_SHARDED = "sharded_manifests"
_WHOLE = re.compile(r"tarred_audio_manifest(?:_version_(\d+))?\.json")
_SHARD = re.compile(r".*?(\d+)\.tar")
# NeMo stores a recording once in a shard, and calls its further spans NAME-sub1.wav and so on.
_FURTHER_SPAN = re.compile(r"-sub\d+(?=(\.\w+)?$)")


def find(source: CorpusSource) -> list[str]:
    return find_beside_tars(source) or tables.find(source)


def holds(source: CorpusSource, paths: list[str]) -> bool:
    """Whether tars lie beside these tables, and have no texts of their own."""
    tars = _tars_beside(source, home_of(paths[0]), split_of(paths[0]))
    return bool(tars) and has_only_audio(source.files, tars[0])


def find_beside_tars(source: CorpusSource) -> list[str]:
    """The manifests whose rows name their shards. Those of single shards repeat the whole one."""
    if source.named and not source.tars:
        return [path for path in source.manifests if _is_nemo(source, path)]
    found = []
    homes = [parent_of(source.root)] if name_of(source.root) == _SHARDED else map(parent_of, source.tars)
    for home in dict.fromkeys(homes):
        names = source.files.listing(home).files
        versions = {int(whole[1] or 0): name for name in names if (whole := _WHOLE.fullmatch(name))}
        sharded = [f"{_SHARDED}/{name}" for name in source.files.listing(join(home, _SHARDED)).files]
        others = [name for name in names if name.endswith((".json", ".jsonl"))][:100]
        for choice in ([versions[max(versions)]] if versions else [], sorted(sharded, key=len), others):
            if manifests := [path for name in choice if name[0] != "." and _is_nemo(source, path := join(home, name))]:
                found += manifests
                break
        else:
            # An empty or damaged one still shows that the tars have texts.
            found += [join(home, name) for name in versions.values()][-1:]
    return found


def claims(source: CorpusSource, paths: list[str]) -> list[str]:
    """Their folders hold lists that repeat them."""
    homes = set(map(home_of, paths))
    return [path for path in source.manifests if home_of(path) in homes]


def _is_nemo(source: CorpusSource, path: str) -> bool:
    if not any(map(is_tar, source.files.listing(home_of(path)).files)):
        return False
    return any({"audio_filepath", "shard_id"} <= record.keys() for record in first_records(source, path, 3))


def home_of(manifest: str) -> str:
    return parent_of(manifest).removesuffix(f"/{_SHARDED}")


def _tars_beside(source: CorpusSource, home: str, split: str | None) -> list[str]:
    """Those in a manifest's own folder, else below it, else in the source. Of those, the ones of its split."""
    own = [join(home, name) for name in source.files.listing(home).files if is_tar(name) and name[0] != "."]
    within = [tar for tar in source.tars if tar.startswith(home + "/")]
    if source.named and not source.tars and not own:
        within = [join(folder, name) for folder, names in source.files.walk(home) for name in names if is_tar(name)]
    tars = own or within or source.tars
    return [tar for tar in tars if split_of(tar) == split] or tars


def read(source: CorpusSource, paths: list[str]) -> Items:
    check_fields(source.options.columns, USUAL)
    with closing(_Archives(source)) as archives:
        yield from tables.read(source, paths, partial(_Reader, archives))
        for member in (member for index in archives.indexes.values() for member in index.untaken()):
            if source.named and not source.tars:
                source.note("some audio in the tars is not listed, and is not read")
                break
            place = f"{source.relative(member.tar)}#{member.name}"
            detail = "no manifest lists it; to leave such audio out, give the manifest's path"
            yield Rejected(less_audio_ending(member.name), place, "no transcript", detail)


class _Archives:
    """Manifests that have the same tars share an index of them."""

    def __init__(self, source: CorpusSource) -> None:
        self.indexes: dict[tuple[str, ...], TarIndex] = defaultdict(partial(TarIndex, source.files))
        self.chosen = set(source.tars) if source.named else set()
        self.of = cache(partial(self._of, source))

    def _of(self, source: CorpusSource, home: str, split: str | None) -> tuple[TarIndex, list[str], dict[str, str]]:
        """Their index, the tars, and those by their numbers."""
        tars = _tars_beside(source, home, split)
        shards = {str(int(shard[1])): tar for tar in tars if (shard := _SHARD.fullmatch(name_of(tar)))}
        return self.indexes[tuple(tars)], tars, shards

    def close(self) -> None:
        for index in self.indexes.values():
            index.close()


class _Reader(tables.RowReader):
    WAY_OUT = "Put its tars beside it."

    def __init__(self, archives: _Archives, table: TableFile, prefix: str, shared: set[int], split: str | None) -> None:
        super().__init__(table, prefix.removesuffix(f"{_SHARDED}/"), shared, split)
        self._index, tars, self._shards = archives.of(home_of(table.path), split)
        self._chosen = archives.chosen
        if not table.sample or "shard_id" not in table.sample[0]:
            self._shards = {}
            for tar in tars:
                self._index.add(tar)

    def _tar_of(self, record: Record) -> str | None:
        return self._shards.get(str(record.get("shard_id")).removesuffix(".0"))

    def _is_wanted(self, record: Record) -> bool:
        tar = self._tar_of(record)
        if self._chosen and self._shards and tar not in self._chosen:
            return False
        if record.get("_skipme"):
            self._source.note("rows that NeMo's _skipme marks are not read")
            self._locate(str(record.get("audio_filepath")), record)
            return False
        return True

    def _locate(self, path: str, record: Record) -> TarMember | None:
        tar = self._tar_of(record)
        if tar:
            self._index.add(tar)
        elif self._shards:
            return None
        return self._index.take(path, tar) or self._index.take(_FURTHER_SPAN.sub("", path), tar)

    def _item(self, record: Record, place: str) -> Utterance | Rejected:
        item = super()._item(record, place)
        if isinstance(item, Utterance) and isinstance(item.audio, TarMember) and item.start is not None:
            # Several shards may each hold a copy of the recording.
            return replace(item, recording=item.recording or less_audio_ending(item.audio.name))
        return item
