"""Speakers' names that stand for nobody, or for more than one person."""

import re
from dataclasses import replace
from functools import lru_cache

from shardwriter.corpora.names import common_folder, join, parent_of, sub_corpus_name
from shardwriter.corpora.source import Items, Source
from shardwriter.storage.store import redact
from shardwriter.utterance import Utterance

# "NA" may be initials, and "Nan" is a name.
_PLACEHOLDER = re.compile(
    r"[<\[(#]?(?:(?i:n/a|n\.a\.?|unk|unknown(?:[ _-]?speaker)?|none|null|undefined|unspecified|unidentified)"
    r"|nan|NaN|-1|[-?]+)[>\])]?|<NA>"
)
_MADE_UP = re.compile(
    r"LJ|[A-Z]|(?i:(?:speaker|spk|spkr|voice|reader|s|p|f|m|id)?[ _-]?\d+|speaker|spk|default|narrator|(?:fe)?male)"
)


def with_own_speakers(source: Source, folders: list[str], items: Items) -> Items:
    """A made-up name belongs to its sub-corpus, so that the writer asks if another has it too.

    `folders` are those of the source's manifests or tars.
    """
    top = common_folder([source.root, *folders])

    @lru_cache(maxsize=64)
    def sub_corpus(folder: str) -> str:
        return redact(join(top, "/".join(filter(None, map(sub_corpus_name, folder.removeprefix(top).split("/"))))))

    are_several = len(set(map(sub_corpus, folders))) > 1
    for item in items:
        if isinstance(item, Utterance) and (name := item.speaker):
            if _PLACEHOLDER.fullmatch(name):
                item = replace(item, speaker=None)
            elif are_several and _MADE_UP.fullmatch(name):
                item = replace(item, corpus=sub_corpus(parent_of(source.file_of(item))))
        yield item
