"""GigaSpeech and WenetSpeech: one JSON of gigabytes, which lists long recordings with their segments."""

import re
from types import SimpleNamespace

import ijson

from shardwriter.corpora.names import join, less_audio_ending, name_of, parent_of, split_ending
from shardwriter.corpora.tabular.json_rows import Record, Rows
from shardwriter.corpora.tabular.numbers import parse_seconds
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError, first_line
from shardwriter.storage.urls import redact
from shardwriter.text.files import as_text, compose
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "GigaSpeech.json or WenetSpeech.json"
OPTIONS = ("audio_root", "split")
HOLDS_ITS_AUDIO = True
_LANGUAGES = {"GigaSpeech": "en", "WenetSpeech": "zh"}
# Each holds the ones before it.
_TRAINING = ("xs", "s", "m", "l", "xl")
_GARBAGE = re.compile(r"(?:\s*<(?:SIL|MUSIC|NOISE|OTHER)>)+\s*")
_OPENING = re.compile(r'\s*\{([^\[]*?)"audios"\s*:\s*\[\s*\{')
_OPENING_BYTES = 2**16
_FIELDS = ("sid", "speaker", "begin_time", "end_time", "text_tn", "text", "subsets")


def find(source: CorpusSource) -> list[str]:
    """The JSON that was given, or lies in the folder, or lies above its audio/."""
    top = re.sub(r"/audio(?:/(?!audio(?:/|$))[^/]+){0,3}$", "", source.root)
    near = [join(folder, name) for folder in (source.root, top) for name in source.files.listing(folder).files[:100]]
    found = [path for path in dict.fromkeys(source.named or near) if _is_own(source, path)]
    return found if found or source.named else [path for path in source.manifests if _is_own(source, path)]


find_unseen = find


def _is_own(source: CorpusSource, path: str) -> bool:
    stem, ending = split_ending(name_of(path).removesuffix(".gz"))
    if ending.lower() != ".json" or stem.startswith(".") or stem in source.files.listing(parent_of(path)).audio:
        return False
    if stem in _LANGUAGES:
        return True
    text = _opening(source, path)
    return bool(_OPENING.match(text)) and '"sid"' in text and '"begin_time"' in text


def _opening(source: CorpusSource, path: str) -> str:
    with source.files.unzipped(path, _OPENING_BYTES) as file:
        return as_text(file, strict=False).read(_OPENING_BYTES)


def read(source: CorpusSource, paths: list[str]) -> Items:
    source.note_files("manifests", paths)
    for path in paths:
        manifest = _Manifest(source, path)
        yield from manifest.finder.require_some(manifest.items())


class _Manifest:
    def __init__(self, source: CorpusSource, path: str) -> None:
        self._source, self._path = source, path
        self.finder = AudioFinder(source, path)
        self._wanted = _plain_subset(source.options.split) if source.options.split else None
        top = parent_of(path) + "/"
        self._only = source.root.removeprefix(top) if source.root.startswith(top) else ""
        self._subsets: set[str] = set()
        self._garbage = 0
        header = _OPENING.match(_opening(source, path))
        stated = re.search(r'"language"\s*:\s*"([^"]+)"', header[1]) if header else None
        known = (code for name, code in _LANGUAGES.items() if name.lower() in name_of(path).lower())
        self._language = stated[1].lower() if stated else next(known, None)

    def items(self) -> Items:
        yield from self._source.read_rows(self._path, self._recordings(), self._read_recording)
        if self._wanted and self._wanted not in self._subsets:
            raise UsageError(
                f"{redact(self._path)} has no subset {self._source.options.split!r}. "
                f"Choose from {', '.join(sorted(self._subsets))} with --split."
            )
        if self._garbage:
            self._source.note(f"not read, being only <SIL>, <MUSIC>, <NOISE> or <OTHER>: {self._garbage:,} segments")

    def _recordings(self) -> Rows:
        with self._source.files.unzipped(self._path) as file, as_text(file) as text:
            in_utf8 = SimpleNamespace(read=lambda size: text.read(size).encode())  # ijson reads nothing else.
            try:
                for number, row in enumerate(ijson.items(in_utf8, "audios.item", use_float=True), 1):
                    has_path = isinstance(row, dict) and isinstance(row.get("path"), str)
                    yield number, row if has_path else "it is not a recording with a path"
            except (ijson.JSONError, ValueError) as error:
                way_out = "Save it as UTF-8" if isinstance(error, UnicodeError) else "Fetch it again"
                raise CorpusError(
                    f"{redact(self._path)} is cut short or is not JSON: {first_line(error)}. {way_out}."
                ) from None

    def _read_recording(self, recording: Record, place: str, _: int) -> Items:
        if not isinstance(segments := recording.get("segments") or [], list):
            yield Rejected(place, place, "malformed row", "its segments are not a list")
        elif not self._only or plain_path(recording["path"]).startswith(self._only + "/"):
            for segment in segments:
                try:
                    yield from self._segment(recording, segment, place)
                except (KeyError, TypeError, ValueError, AttributeError) as error:
                    cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                    yield Rejected(place, place, "malformed row", f"a segment can't be read: {cause}")

    def _segment(self, recording: Record, segment: Record, place: str) -> Items:
        subsets = [_plain_subset(name) for name in segment.get("subsets") or ()]
        split = _split_of(subsets)
        self._subsets.update([split, *subsets])
        if self._wanted not in (None, split, *subsets):
            return
        id, text = str(segment["sid"]), segment.get("text_tn", segment.get("text"))
        if not isinstance(text, str):
            yield Rejected(id, place, "no transcript", "the segment has neither text_tn nor text")
            return
        text = compose(text.strip())
        if _GARBAGE.fullmatch(text):
            self._garbage += 1
            return
        path = plain_path(recording["path"])
        # The publishers' scripts convert the Opus files to WAV.
        if (audio := self.finder.find(path) or self.finder.find(less_audio_ending(path))) is None:
            yield self.finder.missing(id, place, f"{path}; if you fetched only one subset, choose it with --split")
            return
        metadata = {name: value for name, value in segment.items() if name not in _FIELDS}
        metadata |= {name: recording.get(name) for name in ("source", "category")}
        metadata["subset"] = next((name for name in _TRAINING if name in subsets), None)
        yield Utterance(
            id,
            audio,
            text,
            compose(str(segment.get("speaker") or "")) or None,
            language=self._language,
            start=parse_seconds(segment["begin_time"], None, place),
            end=parse_seconds(segment["end_time"], None, place),
            metadata={name: value for name, value in metadata.items() if value not in (None, "", "N/A")},
            split=split,
            recording=str(recording.get("aid") or less_audio_ending(path)),
            source=place,
        )


def _plain_subset(name: str) -> str:
    return name.strip("{}").lower()


def _split_of(subsets: list[str]) -> str:
    """Speech that is held out stays so, and what the publisher didn't pass for training stays out of `train`."""
    if held_out := [name for name in subsets if name.startswith(("dev", "test"))]:
        return held_out[0]
    if any(name in _TRAINING for name in subsets):
        return "train"
    return "weak" if "w" in subsets else "other"
