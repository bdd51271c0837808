"""A file for each layout, and `LAYOUTS`, which names them."""

from collections.abc import Sequence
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


LAYOUTS: dict[str, Layout] = {
    "dataset": packed,
    "folder": folder,
    "librispeech": librispeech,
    "libritts": libritts,
    "ljspeech": ljspeech,
    "vctk": vctk,
    "commonvoice": commonvoice,
    "mls": mls,
    "gigaspeech": gigaspeech,
    "timit": timit,
    "kaldi": kaldi,
    "table": table,
    "pattern": pattern,
    "lhotse": lhotse,
    "webdataset": webdataset,
    "tarred": tarred,
    "tortoise": tortoise,
    "voicestar": voicestar,
    "arrays": arrays,
}
