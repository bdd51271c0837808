"""Transcripts and alignments from Praat's TextGrids."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from shardwriter.corpora.files import Files, absolute
from shardwriter.corpora.names import ending_of, join, key_of, less_audio_ending, name_of, split_ending
from shardwriter.corpora.praat import Tier, parse_tiers
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.store import StorageOptions, Url, redact
from shardwriter.utterance import Alignment, Interval

# As "words", "Word", "anna - words" and MAUS's "ORT-MAU".
_ROLE = re.compile(
    r"(?:(.*?)[\s_-]+)??(?:(?P<words>words?|ort-mau|ort)|(?P<phones>phones?|phonemes?|mau)"
    r"|(?P<turns>utterances?|sentences?|phrases?|text|transcript|transcription))",
    re.IGNORECASE,
)
_SILENCES = frozenset(["sil", "sp", "<sil>", "<eps>", "<p:>"])
_PAUSE_SECONDS = 0.5
_SLACK_SECONDS = 0.02


@dataclass(frozen=True)
class Turn:
    """One speaker's utterance in a long recording. `number` counts that speaker's, from 0."""

    speaker: str | None
    number: int
    span: Interval
    alignment: Alignment | None


class TextGrid:
    def __init__(self, files: Files, path: str) -> None:
        self._name = redact(path)
        self._tiers = parse_tiers(files.text(path), self._name)
        self._roles: dict[str, dict[str, Tier]] = defaultdict(dict)
        for tier in self._tiers:
            match = _ROLE.fullmatch(tier.name)
            role, speaker = (match.lastgroup or "", match[1] or "") if match else ("other", tier.name)
            if role in ("words", "phones"):
                tier = Tier(tier.name, [one for one in tier.intervals if one.label not in _SILENCES])
            if (earlier := self._roles[role].setdefault(speaker, tier)) is not tier:
                if role == "words":
                    raise CorpusError(
                        f"{self._name} has two tiers of words, {earlier.name!r} and {tier.name!r}. Keep one."
                    )
                if role != "phones":
                    self._roles[role][speaker] = Tier(tier.name, sorted(earlier.intervals + tier.intervals))
        if len(self._tiers) == 1 and self._roles["other"] and _are_words(self._tiers[0].intervals):
            self._roles["words"] = self._roles.pop("other")

    @property
    def has_turns(self) -> bool:
        """Whether it cuts a long recording into utterances, rather than aligning one."""
        words = self._roles["words"]
        return len(words) > 1 or (not words and bool(self._roles["turns"] or self._roles["other"]))

    @property
    def speakers(self) -> int:
        return len(self._spans())

    def aligns(self, speaker: str | None) -> bool:
        return len(self._roles["words"]) == 1 or speaker in self._roles["words"]

    def alignment(self, speaker: str | None = None) -> Alignment:
        words, phones = self._roles["words"], self._roles["phones"]
        name = next(iter(words)) if len(words) == 1 else speaker
        if name is None or name not in words:
            names = ", ".join(repr(tier.name) for tier in self._tiers) or "none"
            raise CorpusError(f"{self._name} needs one tier named 'words'. Its tiers of intervals: {names}.")
        own = phones.get(name) or (next(iter(phones.values())) if len(words) == len(phones) == 1 else None)
        return Alignment(words[name].intervals, own.intervals if own else ())

    def turns(self) -> Iterator[Turn]:
        for speaker, spans in self._spans().items():
            whole = self.alignment(speaker) if speaker in self._roles["words"] else None
            for number, span in enumerate(spans):
                yield Turn(speaker or None, number, span, whole and crop(whole, span.start, span.end))

    def _spans(self) -> dict[str, list[Interval]]:
        words, turns = self._roles["words"], self._roles["turns"]
        if not words:
            return {speaker: tier.intervals for speaker, tier in (turns or self._roles["other"]).items()}
        return {one: turns[one].intervals if one in turns else _phrases(words[one].intervals) for one in words}


def _are_words(intervals: list[Interval]) -> bool:
    """A script without spaces has none in a sentence either, so the lengths count too."""
    return len(intervals) > 1 and all(" " not in one.label and one.end - one.start < 1.5 for one in intervals)


def _phrases(words: list[Interval]) -> list[Interval]:
    phrases: list[Interval] = []
    for word in words:
        if phrases and word.start - phrases[-1].end < _PAUSE_SECONDS:
            phrases[-1] = Interval(phrases[-1].start, word.end, f"{phrases[-1].label} {word.label}")
        else:
            phrases.append(word)
    return phrases


def crop(alignment: Alignment, start: float, end: float | None) -> Alignment | None:
    """The part of a recording's alignment that lies in a span, timed from the span's start."""
    last = float("inf") if end is None else end
    words, phones = (
        [
            Interval(round(max(one.start - start, 0), 6), round(min(one.end, last) - start, 6), one.label)
            for one in tier
            if start - _SLACK_SECONDS <= one.start < last and start < one.end <= last + _SLACK_SECONDS
        ]
        for tier in (alignment.words, alignment.phones)
    )
    return Alignment(words, phones) if words else None


def transcript(alignment: Alignment) -> str:
    return " ".join(word.label for word in alignment.words)


class AlignmentFolder:
    """The TextGrids at any depth of a folder."""

    def __init__(self, folder: Url, storage_options: StorageOptions | None = None) -> None:
        self._files, root = Files(storage_options), absolute(folder)
        self._by_path: dict[str, str] = {}
        self._by_stem: dict[str, str | None] = {}
        for inner, names in self._files.walk(root) if self._files.is_folder(root) else ():
            for name in names:
                if ending_of(name) == ".textgrid":
                    path, stem = join(inner, name), key_of(split_ending(name)[0])
                    self._by_path[key_of(split_ending(path.removeprefix(root).lstrip("/"))[0])] = path
                    self._by_stem[stem] = None if stem in self._by_stem else path
        if not self._by_path:
            raise UsageError(f"There are no TextGrids under {redact(root)}. Give the aligner's output as --alignments.")
        self._folders = {path.rpartition("/")[0] for path in self._by_path} - {""}

    def __len__(self) -> int:
        return len(self._by_path)

    def find(self, id: str, stem: str | None = None) -> Alignment | None:
        path = self.locate(id) or self.locate_stem(id, stem)
        return TextGrid(self._files, path).alignment() if path else None

    def locate(self, id: str) -> str | None:
        """The TextGrid whose relative path is the id, or whose stem is the id, quoted."""
        key = key_of(id)
        exact = self._by_path.get(key) or self._by_stem.get(quote(id, safe="", errors="replace"))
        return exact or self._by_path.get(less_audio_ending(key))

    def locate_stem(self, id: str, stem: str | None = None) -> str | None:
        """The only TextGrid of that stem, which is by default the id's."""
        folder, key = key_of(id).rpartition("/")[0], key_of(stem or less_audio_ending(name_of(id)))
        # With anna/ among the alignments, ben/001 is no stand-in for a missing anna/001.
        return self._by_path.get(f"{folder}/{key}") if folder in self._folders else self._by_stem.get(key)
