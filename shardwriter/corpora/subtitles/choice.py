"""Which of the subtitles beside a recording are its speech."""

import re
from collections import defaultdict
from typing import NamedTuple

from langcodes import Language, tag_is_valid

from shardwriter.corpora.names import SUBTITLES, key_of, less_audio_ending, split_ending
from shardwriter.corpora.tree.files import Listing, is_hidden

# As yt-dlp and media servers name files: talk.en-orig.vtt, talk.en.sdh.srt.
_KINDS = ("auto", "cc", "default", "forced", "orig", "sdh", "srt", "sub", "txt", "vtt")
# Nearly any three letters are some language's code, "old" and "raw" too.
_THREE_LETTERS = ("ceb", "ckb", "cmn", "fil", "haw", "hmn", "nan", "yue")
_ORIGINAL = "-orig"
_WITH_REGION = re.compile(r"[a-z]{2}-([a-z]{2}|[0-9]{3})")


class SubtitleFile(NamedTuple):
    """`tags` are the parts of its name that follow the recording's stem, with the ending."""

    name: str
    tags: list[str]

    @property
    def language(self) -> str | None:
        tags = (tag.removesuffix(_ORIGINAL).replace("_", "-") for tag in self.tags[:-1] if tag not in _KINDS)
        tag = next(filter(language_code, tags), None)
        return tag and (tag if _WITH_REGION.fullmatch(tag) and tag_is_valid(tag) else language_code(tag))

    @property
    def is_json(self) -> bool:
        return self.tags[-1] == "json"


def language_code(tag: str) -> str | None:
    """In its usual spelling. YouTube has tags such as "en-de", for English from German, and "en-ehkg1hFWq8A"."""
    code = tag.replace("_", "-").partition("-")[0]
    usual = Language.get(code).language if 2 <= len(code) <= 3 and code.isalpha() and tag_is_valid(code) else None
    return usual if usual and (len(usual) == 2 or usual in _THREE_LETTERS) else None


def subtitle_files(listing: Listing) -> dict[str, list[SubtitleFile]]:
    """By the name or stem of their audio, those that can hold most first. A .json may turn out to be something else."""
    found: dict[str, list[SubtitleFile]] = defaultdict(list)
    for ending in (".json", *SUBTITLES):
        for name in listing.files:
            if name.lower().endswith(ending) and not is_hidden(name) and (owner := _owner(name, listing)):
                found[owner].append(SubtitleFile(name, key_of(name)[len(owner) + 1 :].lower().split(".")))
    return found


def owned_subtitles(listing: Listing) -> set[str]:
    return {file.name for files in subtitle_files(listing).values() for file in files}


def _owner(name: str, listing: Listing) -> str | None:
    """The longest stem of any audio. Only languages and kinds may follow it: talk.2.srt is not of talk.mp3."""
    stem = split_ending(key_of(name))[0]
    while stem not in listing.audio and not (less_audio_ending(stem) != stem and stem in listing.file_names):
        stem, tag = split_ending(stem)
        if not (tag[1:].lower() in _KINDS or language_code(tag[1:])):
            return None
    return stem


def named(files: list[SubtitleFile], choice: str) -> list[SubtitleFile]:
    """Those that fit the first of the endings that any fits, as in "en-orig,en.vtt,json"."""
    wanted = (set(ending.strip(". ").lower().split(".")) for ending in choice.split(","))
    for tags in wanted:
        fitting = [file for file in files if tags == set(file.tags)] or [f for f in files if tags <= set(f.tags)]
        if fitting:
            return fitting
    return []


def in_spoken_language(files: list[SubtitleFile], language: str | None) -> list[SubtitleFile]:
    """Without translations, as far as they can be told, and without those that only caption foreign passages."""
    originals = (file.language for file in files if any(tag.endswith(_ORIGINAL) for tag in file.tags))
    spoken = next(originals, language)
    return [
        file
        for file in files
        if "forced" not in file.tags and (not spoken or not file.language or is_same_language(file.language, spoken))
    ]


def is_same_language(one: str, other: str) -> bool:
    return len({Language.get(code).prefer_macrolanguage().language for code in (one, other)}) == 1
