"""Transcripts and alignments from Praat's TextGrids."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from shardwriter.corpora.names import ending_of, join, key_of, less_audio_ending, name_of, split_ending, stem_of
from shardwriter.corpora.textgrids.parse import Tier, parse_tiers
from shardwriter.corpora.tree.files import Files
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.urls import StorageOptions, Url, absolute, redact
from shardwriter.utterance import Alignment, Interval

# As "words", "Word", "anna - words" and MAUS's "ORT-MAU".
_ROLE = re.compile(
    r"(?:(.*?)[\s_-]+)??(?:(?P<words>words?|ort-mau|ort)|(?P<phones>phones?|phonemes?|mau)"
    r"|(?P<turns>utterances?|sentences?|phrases?|text|transcript|transcription))",
    re.IGNORECASE,
)
_SILENCES = frozenset(["sil", "sp", "<sil>", "<eps>", "<p:>"])
# Folders that say what their files are, not whose.
_PLAIN_FOLDER = re.compile(
    r"(?:(?:wav|wave|flac|mp3|clip|audio|sound|recording|data|corpus|textgrid|grid|align|alignment|aligned|mfa|out"
    r"|output|result)s?[_-]?)+(?:\d\dk?(?:hz)?)?|\.*",
    re.IGNORECASE,
)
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
        self._add_unaligned_speakers()

    def _add_unaligned_speakers(self) -> None:
        """Beside `anna` and `anna - words`, `ben` is a speaker too, unless it only comments on what she says."""
        words, turns, other = self._roles["words"], self._roles["turns"], self._roles["other"]
        if not words.keys() & other.keys():
            return
        speech = [one for name in words for one in other.get(name, words[name]).intervals]
        if apart := [name for name in other if name not in words and _lies_apart(other[name].intervals, speech)]:
            for name in (*words, *apart):
                if name in other and name not in turns:
                    turns[name] = other.pop(name)

    @property
    def unread(self) -> list[str]:
        """The labelled tiers that may hold speech and give no text."""
        spoken, turns = self.speakers, self._roles["turns"]
        other = self._roles["other"] if self._roles["words"] or turns else {}
        tiers = [tier for name, tier in turns.items() if name and name not in spoken] + list(other.values())
        return [tier.name for tier in tiers if tier.intervals]

    @property
    def has_turns(self) -> bool:
        """Whether it cuts a long recording into utterances, rather than aligning one."""
        words = self._roles["words"]
        return len(self.speakers) > 1 or (not words and bool(self._roles["turns"] or self._roles["other"]))

    @property
    def speakers(self) -> list[str]:
        words, turns = self._roles["words"], self._roles["turns"]
        if not words:
            return list(turns or self._roles["other"])
        # A prefix is a speaker's name only if the tiers of words have one too.
        named = [] if "" in words else [name for name, tier in turns.items() if name and tier.intervals]
        return list(dict.fromkeys([*words, *named]))

    def aligns(self, speaker: str | None) -> bool:
        words = self._roles["words"]
        return speaker in words or (len(words) == 1 and speaker not in self.speakers)

    def alignment(self, speaker: str | None = None) -> Alignment:
        words, phones = self._roles["words"], self._roles["phones"]
        name = next(iter(words)) if len(words) == 1 else speaker
        if name is None or name not in words:
            names = ", ".join(repr(tier.name) for tier in self._tiers) or "none"
            raise CorpusError(f"{self._name} needs one tier named 'words'. Its tiers of intervals: {names}.")
        own = phones.get(name) or (next(iter(phones.values())) if len(words) == len(phones) == 1 else None)
        return Alignment(words[name].intervals, own.intervals if own else ())

    def turns(self) -> Iterator[Turn]:
        words = self._roles["words"]
        turns = self._roles["turns"] or ({} if words else self._roles["other"])
        for speaker in self.speakers:
            spans = turns[speaker].intervals if speaker in turns else _phrases(words[speaker].intervals)
            whole = self.alignment(speaker) if speaker in words else None
            for number, span in enumerate(spans):
                yield Turn(speaker or None, number, span, whole and crop(whole, span.start, span.end))


def _lies_apart(intervals: list[Interval], speech: list[Interval]) -> bool:
    within = sum(any(other.start <= (one.start + one.end) / 2 < other.end for other in speech) for one in intervals)
    return within * 2 < len(intervals)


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


class AlignmentFolder:
    """The TextGrids at any depth of a folder."""

    def __init__(self, folder: Url, storage_options: StorageOptions | None = None) -> None:
        self._files, root = Files(storage_options, [folder]), absolute(folder)
        self._by_path: dict[str, str] = {}
        self._by_stem: dict[str, str | None] = {}
        for inner, names in self._files.walk(root) if self._files.is_folder(root) else ():
            for name in names:
                if ending_of(name) == ".textgrid":
                    path, stem = join(inner, name), key_of(split_ending(name)[0])
                    self._by_path[key_of(split_ending(path.removeprefix(root).lstrip("/"))[0])] = path
                    self._by_stem[stem] = None if stem in self._by_stem else path
        if not self._by_path:
            self._files.require_listable(root)
            raise UsageError(f"There are no TextGrids under {redact(root)}. Give the aligner's output as --alignments.")
        self._folders = {path.rpartition("/")[0] for path in self._by_path} - {""}
        self._root = root
        self._owners: dict[str, set[str]] | None = None

    def __len__(self) -> int:
        return len(self._by_path)

    def expect(self, names: Iterable[str]) -> None:
        """Learn every utterance's id or audio path, and so which stems several of them share."""
        self._owners = defaultdict(set)
        for name in names:
            folder, _, last = key_of(name).rpartition("/")
            if (stem := less_audio_ending(last)) in self._by_stem:
                self._owners[stem].add(folder)

    def find(self, id: str, stem: str | None = None) -> Alignment | None:
        """`stem` is another name that is this utterance's alone."""
        path = self.locate(id) or (stem and self._by_stem.get(key_of(stem)))
        for last in (name_of(id), less_audio_ending(name_of(id))):
            if not path and (found := self.locate_stem(id, last)) and self.is_own(found, id):
                path = found
        return TextGrid(self._files, path).alignment() if path else None

    def locate(self, id: str) -> str | None:
        """The TextGrid whose relative path is the id, or whose stem is the id, quoted."""
        key = key_of(id)
        exact = self._by_path.get(key) or self._by_stem.get(quote(id, safe="", errors="replace"))
        return exact or self._by_path.get(less_audio_ending(key))

    def locate_stem(self, id: str, stem: str) -> str | None:
        """The only TextGrid of that stem. It may be another utterance's: see `is_own`."""
        folder, key = key_of(id).rpartition("/")[0], key_of(stem)
        # With anna/ among the alignments, ben/001 is no stand-in for a missing anna/001.
        return self._by_path.get(f"{folder}/{key}") if folder in self._folders else self._by_stem.get(key)

    def folders_of(self, path: str) -> set[str]:
        """Those of a TextGrid's folders that say whose it is, where its stem doesn't."""
        folder, _, name = key_of(path.removeprefix(self._root)).rpartition("/")
        return _telling(folder) - set(re.split(r"[-_. ]", name)[:-2])

    def is_shared(self, path: str, name: str) -> bool:
        """Whether another utterance has the stem, and as good a claim as the one with this id or audio path."""
        folder, theirs = key_of(name).rpartition("/")[0], self.folders_of(path)
        rivals = (self._owners or {}).get(key_of(stem_of(path)), set()) - {folder}
        is_named = theirs <= _telling(folder) and not any(theirs <= _telling(rival) for rival in rivals)
        return bool(rivals) and not is_named

    def is_own(self, path: str, name: str, speaker: str | None = None) -> bool:
        """Whether a TextGrid that was found by its stem can only be that of this id or audio path."""
        ours, theirs = _telling(key_of(name).rpartition("/")[0]), self.folders_of(path)
        if self._owners is None and ours and not theirs:
            # For all that is known, ben/001 has as good a claim to 001 as anna/001.
            return bool(ours & set(re.split(r"[-_. /]", key_of(path.removeprefix(self._root)))))
        return (ours <= theirs or theirs <= ours | {speaker}) and not self.is_shared(path, name)


def _telling(folder: str) -> set[str]:
    return {part for part in folder.split("/") if not _PLAIN_FOLDER.fullmatch(part)}
