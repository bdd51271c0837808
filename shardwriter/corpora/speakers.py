"""Speakers' names that stand for nobody, or for more than one person."""

import re
from dataclasses import replace
from functools import lru_cache

from shardwriter.corpora.names import common_folder, join, parent_of, sub_corpus_name
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.storage.urls import redact
from shardwriter.utterance import Utterance

# "NA" may be initials, and "Nan" is a name.
_PLACEHOLDER = re.compile(
    r"[<\[(#]?(?:(?i:n/a|n\.a\.?|unk|unknown(?:[ _-]?speaker)?|none|null|undefined|unspecified|unidentified)"
    r"|nan|NaN|-1|[-?]+)[>\])]?|<NA>"
)
_ROLES = "speaker|spkr?|sp|voice|reader|talker|narrator|user|person|actor|host|guest|male|female|man|woman|id|[fmps]"
_MADE_UP = re.compile(
    rf"(({_ROLES})[ _-]*)?[0-9]{{1,5}}|(({_ROLES})[ _-]+)?[a-z]|{_ROLES}"
    "|lj(speech)?|default|main|me|wavs?|audios?|clips",
    re.IGNORECASE,
)


def is_placeholder(name: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(name))


def is_made_up(name: str) -> bool:
    """Whether any corpus might have it, as with numbers and roles."""
    return bool(_MADE_UP.fullmatch(name))


def with_own_speakers(source: CorpusSource, folders: list[str], items: Items) -> Items:
    """A name belongs to its corpus, and a made-up one to its sub-corpus. The writer asks if another has it too.

    `folders` are those of the source's manifests or tars.
    """
    top = common_folder([source.root, *folders])

    @lru_cache(maxsize=64)
    def sub_corpus(folder: str) -> str:
        return redact(join(top, "/".join(filter(None, map(sub_corpus_name, folder.removeprefix(top).split("/"))))))

    are_several = len(set(map(sub_corpus, folders))) > 1
    for item in items:
        if isinstance(item, Utterance):
            name = None if not item.stored and is_placeholder(item.speaker or "") else item.speaker
            is_local = are_several and name and is_made_up(name)
            corpus = sub_corpus(parent_of(source.file_of(item))) if is_local else source.name
            item = replace(item, speaker=name, corpus=corpus)
        yield item
