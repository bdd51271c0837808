"""VoiceStar's folders: ready codes and phonemes, a text file for each utterance."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher

import numpy as np

from shardwriter.corpora.names import is_audio, join, key_of, less_audio_ending, name_of, parent_of, some
from shardwriter.corpora.tabular.columns import check_fields
from shardwriter.corpora.tabular.header import find_headless
from shardwriter.corpora.tabular.numbers import parse_seconds, stated_number
from shardwriter.corpora.transcripts import read_transcript
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "manifest*/train.txt with encodec*/ and phoneme/"
OPTIONS = ("columns", "split")
READY_CODES = (50.0, 2048)
_FOLDERS = {
    "manifest": "manifest",
    "codes": "encodec",
    "phonemes": "phoneme",
    "audio": "audio",
    "neighbors": "neighbo",
    "word_ends": "ipa_align",
}
_SPEAKERS = re.compile(r"(?:small|medium|large)/([^/]+)/.*|(?:.*/)?([A-Z]{2}_B\d+_S\d+)_W\d+")


def find(source: CorpusSource) -> list[str]:
    """The roots. This lists no folder of utterances, which may hold millions."""
    if source.named or name_of(source.root).startswith("manifest"):
        is_text = all(path.endswith(".txt") for path in source.named)
        return [root for root in [parent_of(source.root)] if is_text and _is_root(source, root)]
    if _is_root(source, source.root):
        return [source.root]
    inner = [join(source.root, name) for name in source.files.listing(source.root).folders[:50]]
    return [root for root in inner if _is_root(source, root)]


find_unseen = find


def _is_root(source: CorpusSource, root: str) -> bool:
    return bool(_candidates(source, root, "manifest") and _candidates(source, root, "codes"))


def _candidates(source: CorpusSource, root: str, field: str) -> list[str]:
    names = source.files.listing(root).folders
    if (given := source.options.columns.get(field)) is not None:
        return [name for name in names if name == given.rstrip("/")]
    if field == "manifest" and parent_of(source.root) == root and name_of(source.root).startswith("manifest"):
        return [name_of(source.root)]
    usual = _FOLDERS[field]
    found = [name for name in names if name.startswith(usual)]
    if field == "manifest":
        # The encoding step reads one manifest, and writes another of what it encoded.
        return [name for name in found if name.startswith("manifest_final")] or found
    exact = [name for name in found if name in (usual, usual + "rs", usual + "ment")]
    return found if field == "codes" else exact or found


def read(source: CorpusSource, roots: list[str]) -> Items:
    check_fields(source.options.columns, _FOLDERS)
    for root in roots:
        source.files.crawl(root)
        folders = {field: folder for field in _FOLDERS if (folder := _folder(source, root, field))}
        source.note("folders: " + ", ".join(f"{field}={name_of(folder)}" for field, folder in folders.items()))
        manifests = _manifests(source, folders["manifest"])
        source.note_files("manifests", manifests)
        source.vocabulary = _vocabulary(source, join(root, "vocab.txt"))
        for manifest in manifests:
            yield from _Reader(source, folders).items(manifest)


def _folder(source: CorpusSource, root: str, field: str) -> str | None:
    names = _candidates(source, root, field)
    if len(names) > 1:
        raise UsageError(f"{source.name} has {' and '.join(names)}. Choose one with --column {field}=FOLDER.")
    if not names and source.options.columns.get(field):
        raise UsageError(f"--column {field}={source.options.columns[field]}: {source.name} has no such folder.")
    return join(root, names[0]) if names else None


def _is_row(cells: list[str]) -> bool:
    return len(cells) > 1 and cells[1].isdecimal()


def _split_of(name: str) -> str:
    return re.sub(r"(_\d+=\d+)?\.txt$", "", name)


def _manifests(source: CorpusSource, folder: str) -> list[str]:
    wanted = source.options.split
    if source.named and wanted:
        raise UsageError("--split chooses a manifest, and so does its path. Give just one of them.")
    if source.named:
        return source.named
    wanted = wanted or "train"
    names = [name for name in source.files.listing(folder).files if name.endswith(".txt") and name[0] != "."]
    splits = sorted(set(map(_split_of, names)))
    if wanted not in splits:
        raise UsageError(f"{source.name} has no split {wanted!r}. Choose from {some(splits, 10)} with --split.")
    if others := [split for split in splits if split != wanted]:
        source.note(f"splits not read (choose one with --split): {some(others)}")
    parts = [f"{wanted}.txt"] if f"{wanted}.txt" in names else [name for name in names if _split_of(name) == wanted]
    return [join(folder, name) for name in sorted(parts, key=lambda name: (len(name), name))]


def _vocabulary(source: CorpusSource, path: str) -> list[str] | None:
    if not source.files.is_file(path):
        return None
    rows = [line.split() for _, line in source.files.filled_lines(path)]
    if all(len(row) == 2 and row[0].isdecimal() for row in rows):
        rows.sort(key=lambda row: int(row[0]))
    return [row[-1] for row in rows]


class _Reader:
    def __init__(self, source: CorpusSource, folders: dict[str, str]) -> None:
        self._source, self._folders = source, folders

    def items(self, manifest: str) -> Items:
        source, split = self._source, _split_of(name_of(manifest))
        found = find_headless(source, manifest, "\t", _is_row, self._is_title)
        rows = found.cells("\t") if found else ((at, line.split()) for at, line in source.files.filled_lines(manifest))
        return source.read_rows(manifest, rows, lambda cells, place, _: [self._item(cells, split, place)])

    def _is_title(self, cells: list[str]) -> bool:
        ids = [cells[0], less_audio_ending(cells[0]), *cells[0].split()[:1]]
        return not _is_row(cells) and not any(self._path("codes", id) for id in ids)

    def _item(self, cells: list[str], split: str, place: str) -> Utterance | Rejected:
        id = cells[0].replace("\\", "/")
        # Before encoding, a manifest has the audio's path and its seconds.
        in_seconds = is_audio(id) and not self._path("codes", id)
        id = less_audio_ending(id) if in_seconds else id
        codes, phonemes = self._path("codes", id), self._path("phonemes", id)
        if codes is None or (phonemes is None and "phonemes" in self._folders):
            folder = name_of(self._folders["phonemes" if codes else "codes"])
            return Rejected(id, place, "missing", f"there is no {folder}/{id}.txt")
        try:
            symbols = self._source.files.text(phonemes).split() if phonemes else None
            text = self._path("audio", id)
            parts = _SPEAKERS.fullmatch(id)
            return Utterance(
                id,
                self._path("audio", id, (".flac", ".mp3", ".wav")),
                read_transcript(self._source, text) if text else None,
                parts[1] or parts[2] if parts else None,
                phonemes=symbols,
                codes=self._codes(codes, float(cells[1]) if _is_row(cells) and not in_seconds else None),
                duration=stated_number("".join(cells[1:2])) if in_seconds else None,
                word_ends=self._word_ends(id, symbols or []),
                neighbors=self._neighbors(id),
                split=split,
                source=place,
            )
        except CorpusError as error:
            return Rejected(id, place, "malformed row", str(error))

    def _path(self, field: str, id: str, endings: tuple[str, ...] = (".txt",)) -> str | None:
        if field not in self._folders:
            return None
        paths = (
            join(self._folders[field], name + ending) for name in dict.fromkeys([id, key_of(id)]) for ending in endings
        )
        return next(filter(self._source.files.is_file, paths), None)

    def _codes(self, path: str, frames: float | None) -> np.ndarray:
        rows = [line.split() for line in self._source.files.text(path).split("\n") if line.strip()]
        name = self._source.relative(path)
        try:
            codes = np.array(rows, dtype=np.int32).reshape(len(rows), -1)
        except (ValueError, OverflowError):
            raise CorpusError(f"{name} must have a line of integers for each codebook, all of one length") from None
        # Manifests often give a rounded duration times the frame rate.
        if frames and abs(codes.shape[1] - frames) > max(10, codes.shape[1] / 4):
            raise CorpusError(
                f"{name} has {codes.shape[1]} frames, and the manifest says {frames:.0f}; encode it again"
            )
        return codes

    def _rows(self, field: str, id: str) -> list[tuple[str, float, str]]:
        """Both kinds of file have a number of seconds in their second column."""
        path = self._path(field, id)
        rows = []
        for number, line in enumerate(self._source.files.text(path).split("\n") if path else (), 1):
            if line.strip():
                place = f"{self._source.relative(path or '')}:{number}"
                try:
                    first, seconds, *rest = line.split("\t") if "\t" in line else line.split(maxsplit=2)
                    rows.append((first.strip(), parse_seconds(seconds, None, place), "".join(rest[:1])))
                except ValueError:
                    raise CorpusError(f"{place} needs a number of seconds in its second column") from None
        return rows

    def _neighbors(self, id: str) -> dict[str, float | None]:
        return {other.removesuffix(".txt").replace("\\", "/"): gap for other, gap, _ in self._rows("neighbors", id)}

    def _word_ends(self, id: str, phonemes: list[str]) -> list[tuple[float, int]] | None:
        ends = [(end, count_within(prefix.split(), phonemes)) for _, end, prefix in self._rows("word_ends", id)]
        return sorted((end, count) for end, count in ends if count) or None


def count_within(prefix: list[str], phonemes: list[str]) -> int:
    """How many of `phonemes` a prefix stands for. It was phonemized alone, so its last word may be spelt otherwise."""
    if phonemes[: len(prefix)] == prefix:
        return len(prefix)
    blocks = SequenceMatcher(None, prefix, phonemes[: len(prefix) + 8], autojunk=False).get_matching_blocks()[:-1]
    # A lone symbol matches anywhere.
    last = next((block for block in reversed(blocks) if block.size > 1), None)
    guess = min(len(prefix) + (last.b - last.a if last else 0), len(phonemes))
    if "_" not in phonemes:
        return guess
    ends = [place for place, symbol in enumerate(phonemes) if symbol == "_"] + [len(phonemes)]
    after = bisect_left(ends, guess)
    nearest = min(ends[max(after - 1, 0) : after + 1], key=lambda end: abs(end - guess))
    return nearest if abs(nearest - guess) <= 2 else guess
