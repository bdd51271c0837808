"""A file for each layout, and `LAYOUTS`, which names them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Protocol

from shardwriter.corpora.layouts import (
    arrays,
    commonvoice,
    folder,
    gigaspeech,
    kaldi,
    lhotse,
    librispeech,
    libritts,
    ljspeech,
    mls,
    packed,
    pattern,
    table,
    tarred,
    timit,
    tortoise,
    vctk,
    voicestar,
    webdataset,
)
from shardwriter.corpora.tree.source import CorpusSource, Items


class Layout(Protocol):
    """A module of this package. `find` gives the paths that show the layout, if any do, and `read` reads them."""

    EXPECTS: str

    @property
    def OPTIONS(self) -> Sequence[str]: ...
    def find(self, source: CorpusSource, /) -> list[str]: ...
    def read(self, source: CorpusSource, paths: list[str], /) -> Items: ...


@dataclass(frozen=True)
class Traits:
    """What else a layout may declare, under these names.

    Attributes:
        OPEN_FORM: Anybody writes corpora in it, so their texts and speakers follow no publisher's rules.
        CUTS_RECORDINGS: A TextGrid with a tier for each speaker cuts its recording into utterances.
        READY_CODES: The usual frame rate and codebook size, if it holds codes.
        IS_TABLE: Its manifests are read as plain tables when the user names their columns.
        RARE_OPTIONS: Those of its options that say more for another layout that takes them.
        HOLDS_ITS_AUDIO: Audio outside its manifests' folders is another corpus's.
        OTHER_FOLDERS: How the names of folders start that come with it and hold no corpus.
        find_unseen: Like `find`, before any walk through the source's files, of which it may have millions.
        find_beside_tars: Its manifests that hold the texts of tars. Read alone, such tars would have none.
        surely_own: Those of the paths from `find` that show the layout when the user hasn't named it.
        claims: The files that come with those paths, and so are no tables of their own.
        gives_way: Whether those paths say less than the readings that were found, which include its own.
    """

    OPEN_FORM: bool = False
    CUTS_RECORDINGS: bool = False
    READY_CODES: tuple[float, int] | None = None
    IS_TABLE: bool = False
    RARE_OPTIONS: Sequence[str] = ()
    HOLDS_ITS_AUDIO: bool = False
    OTHER_FOLDERS: tuple[str, ...] = ()
    find_unseen: Callable[[CorpusSource], list[str]] = lambda source: []
    find_beside_tars: Callable[[CorpusSource], list[str]] = lambda source: []
    surely_own: Callable[[CorpusSource, list[str]], list[str]] = lambda source, paths: paths
    claims: Callable[[CorpusSource, list[str]], Iterable[str]] = lambda source, paths: ()
    gives_way: Callable[[list[str], Mapping[str, list[str]]], bool] = lambda paths, found: False


# `find_unseen` is tried in this order.
LAYOUTS: dict[str, Layout] = {
    "dataset": packed,
    "folder": folder,
    "librispeech": librispeech,
    "libritts": libritts,
    "ljspeech": ljspeech,
    "vctk": vctk,
    "commonvoice": commonvoice,
    "voicestar": voicestar,
    "lhotse": lhotse,
    "mls": mls,
    "gigaspeech": gigaspeech,
    "timit": timit,
    "kaldi": kaldi,
    "table": table,
    "pattern": pattern,
    "webdataset": webdataset,
    "tarred": tarred,
    "tortoise": tortoise,
    "arrays": arrays,
}


def traits_of(name: str) -> Traits:
    layout = LAYOUTS[name]
    return Traits(**{one.name: getattr(layout, one.name) for one in fields(Traits) if hasattr(layout, one.name)})
