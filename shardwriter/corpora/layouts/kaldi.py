"""Kaldi's data folders: wav.scp and text, and perhaps utt2spk and segments."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from shardwriter.corpora.durations import DurationList
from shardwriter.corpora.names import join, key_of, name_of, parent_of, split_of
from shardwriter.corpora.tabular.numbers import decimal_mark, parse_seconds, stated_number
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Command, Rejected, Utterance

EXPECTS = "wav.scp and text"
OPTIONS = ("audio_root", "allow_commands")
OPEN_FORM = True
_FILES = ("wav.scp", "text", "segments", "utt2spk", "utt2lang", "spk2gender", "reco2file_and_channel", "utt2dur")

# From a key to its line's number and the rest of that line.
Table = dict[str, tuple[int, str]]


def find(source: CorpusSource) -> list[str]:
    found = {
        folder: None
        for folder, names in source.tree
        if "wav.scp" in names or (source.named and names[0] in _FILES and source.files.is_file(join(folder, "wav.scp")))
    }
    # Those within another are its pieces for parallel jobs, as split4/1.
    whole = [folder for folder in found if parent_of(parent_of(folder)) not in found or not name_of(folder).isdigit()]
    return [join(folder, "wav.scp") for folder in whole]


def gives_way(paths: list[str], found: Mapping[str, list[str]]) -> bool:
    """CosyVoice writes its Parquet within the Kaldi folder that it was made from."""
    packed = [path for path in found.get("table", ()) if name_of(path).startswith("parquet_")]
    return {parent_of(parent_of(path)) for path in packed} >= set(map(parent_of, paths))


def read(source: CorpusSource, paths: list[str]) -> Items:
    folders = list(map(parent_of, paths))
    for folder in folders:
        present = [name for name in _FILES if name in source.files.listing(folder).files]
        source.note(f"{source.relative(folder + '/') or './'}: {', '.join(present)}")
        finder = AudioFinder(source, path := join(folder, "wav.scp"))
        for number, _, entry in _entries(source, path):
            if entry.endswith("|"):
                finder.command(entry, number)
    for folder in folders:
        data = _DataFolder(source, folder)
        yield from data.finder.require_some(data.items())


def _entries(source: CorpusSource, path: str) -> Iterator[tuple[int, str, str]]:
    if name_of(path) in source.files.listing(parent_of(path)).files:
        for number, line in source.files.filled_lines(path):
            key, *rest = line.split(maxsplit=1)
            yield number, key, "".join(rest)


class _DataFolder:
    def __init__(self, source: CorpusSource, folder: str) -> None:
        self._source, self._folder = source, folder
        self.finder = AudioFinder(source, join(folder, "wav.scp"))
        self._names = source.files.listing(folder).files
        self._recordings = self._table("wav.scp") if "segments" in self._names else {}
        self._texts, self._speakers = self._table("text"), self._table("utt2spk")
        self._languages, self._genders = self._table("utt2lang"), self._table("spk2gender")
        lengths = _entries(source, join(folder, "utt2dur"))
        self._durations = DurationList((id, stated_number(seconds)) for _, id, seconds in lengths)
        self._sides = self._find_sides()
        self._split = split_of(join(folder, "wav.scp"))
        if self._split is None and name_of(parent_of(folder)) == "data" and split_of(folder):
            self._split = name_of(folder)

    def items(self) -> Items:
        name = "segments" if "segments" in self._names else "wav.scp"
        path = join(self._folder, name)
        mark = decimal_mark(cell for _, _, rest in islice(_entries(self._source, path), 1000) for cell in rest.split())
        unused, relative = set(self._texts), self._source.relative(path)
        for number, id, rest in _entries(self._source, path):
            unused.discard(key_of(id))
            place = f"{relative}:{number}"
            if name == "segments":
                yield self._segment(id, rest.split(), mark, place)
            else:
                yield self._utterance(id, (number, rest), place)
        for id in sorted(unused, key=self._texts.__getitem__):
            place = f"{self._source.relative(join(self._folder, 'text'))}:{self._texts[id][0]}"
            yield Rejected(id, place, "missing", f"{name} doesn't list it")

    def _segment(self, id: str, cells: list[str], mark: str | None, place: str) -> Utterance | Rejected:
        try:
            recording, first, last, *rest = cells
            start, end = parse_seconds(first, mark, place), parse_seconds(last, mark, place)
            channel = _channel(" ".join(rest)) if rest else None
        except ValueError:
            return Rejected(id, place, "malformed row", "expected id, recording, start, end and perhaps a channel")
        if (entry := self._recordings.get(key_of(recording))) is None:
            return Rejected(id, place, "missing", f"wav.scp doesn't list the recording {recording}")
        return self._utterance(
            id, entry, place, channel, recording=recording, start=start, end=None if end == -1 else end
        )

    def _utterance(
        self, id: str, entry: tuple[int, str], place: str, channel: int | None = None, **span: Any
    ) -> Utterance | Rejected:
        number, written = entry
        audio: str | Command | None
        if written.endswith("|"):
            audio = self.finder.command(written[:-1].strip(), number)
        elif re.search(r"\.ark:\d+$", written):
            return Rejected(id, place, "unsupported", "its audio is in a Kaldi archive; write it out with wav-copy")
        elif (audio := self.finder.find(plain_path(written.strip('"')))) is None:
            return self.finder.missing(id, place, written)
        elif channel is None:
            channel = self._sides.get(key_of(span.get("recording", id)))
        if "text" in self._names and key_of(id) not in self._texts:
            return Rejected(id, place, "no transcript", "the file `text` doesn't list it")
        speaker = _value(self._speakers, id)
        gender = _value(self._genders, speaker or "")
        return Utterance(
            id,
            audio,
            _value(self._texts, id),
            speaker,
            language=_value(self._languages, id),
            duration=self._durations.get(id),
            channel=channel,
            metadata={"gender": gender} if gender else None,
            split=self._split,
            source=place,
            **span,
        )

    def _find_sides(self) -> dict[str, int]:
        """The sides of calls, where wav.scp gives both the same file. Otherwise each file is one side already."""
        sides = {key: value[-1:] for key, (_, value) in self._table("reco2file_and_channel").items()}
        entries = self._table("wav.scp") if sides else {}
        uses = Counter(written for _, written in entries.values())
        shared = [key for key, (_, written) in entries.items() if uses[written] > 1]
        return {key: _channel(sides[key]) for key in shared if sides.get(key) in ("A", "B")}

    def _table(self, name: str) -> Table:
        path = join(self._folder, name)
        table: Table = {}
        for number, key, value in _entries(self._source, path):
            first, earlier = table.setdefault(key_of(key), (number, value))
            if earlier != value:
                raise CorpusError(f"{redact(path)}:{first} and {name}:{number} differ on {key!r}. Keep one of them.")
        return table


def _value(table: Table, key: str) -> str | None:
    entry = table.get(key_of(key))
    return None if entry is None else compose(entry[1])


def _channel(text: str) -> int:
    return "AB".index(text) if text in ("A", "B") else int(text)
