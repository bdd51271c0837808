"""Speakers' names that stand for nobody, or for more than one person."""

import re
from dataclasses import replace
from functools import lru_cache

from shardwriter.corpora.names import common_folder, join, parent_of, sub_corpus_name
from shardwriter.corpora.source import Items, Source
from shardwriter.utterance import Utterance

# "NA" may be initials, and "Nan" is a name.
_PLACEHOLDER = re.compile(
    r"[<\[(#]?(?:(?i:n/a|n\.a\.?|unk|unknown(?:[ _-]?speaker)?|none|null|undefined|unspecified|unidentified)"
    r"|nan|NaN|-1|[-?]+)[>\])]?|<NA>"
)
_MADE_UP = re.compile(
    r"LJ|[A-Z]|(?i:(?:speaker|spk|spkr|voice|reader|s|p|f|m|id)?[ _-]?\d+|speaker|spk|default|narrator|(?:fe)?male)"
)


def with_own_speakers(source: Source, paths: list[str], items: Items) -> Items:
    """Where two sub-corpora make up the same name, the later one's gets its folder in front."""
    top = common_folder([source.root, *map(parent_of, paths)])
    owners: dict[str, str] = {}

    @lru_cache(maxsize=64)
    def sub_corpus(folder: str) -> str:
        return "/".join(filter(None, map(sub_corpus_name, folder.removeprefix(top).split("/"))))

    for item in items:
        if isinstance(item, Utterance) and (name := item.speaker):
            if _PLACEHOLDER.fullmatch(name):
                item = replace(item, speaker=None)
            elif len(paths) > 1 and _MADE_UP.fullmatch(name):
                own = sub_corpus(parent_of(source.file_of(item)))
                if (first := owners.setdefault(name, own)) != own:
                    source.note(
                        f"speakers of {own or '.'}/ with a name that {first or '.'}/ has too are taken for other "
                        f"people, and named {own or '.'}/NAME"
                    )
                    item = replace(item, speaker=join(own or ".", name))
        yield item
