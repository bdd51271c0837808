"""Transcripts from Praat TextGrids."""

import re
from pathlib import Path

from praatio.utilities.textgrid_io import parseTextgridStr

from shardwriter.errors import CorpusError
from shardwriter.storage.store import StorageOptions, Url
from shardwriter.text.files import read_text
from shardwriter.utterance import Alignment


def read_transcript(path: Path) -> str:
    """The labels of the tier of words, or of the only tier of intervals."""
    text = read_text(path)
    try:
        tiers = [tier for tier in parseTextgridStr(text, False)["tiers"] if tier["class"] == "IntervalTier"]
    except Exception as error:  # praatio raises whatever its parsing trips over.
        raise CorpusError(f"{path} is not a TextGrid in Praat's long or short text form.") from error
    chosen = [tier for tier in tiers if re.search(r"\bwords?$", tier["name"].strip().lower())] or tiers
    if len(chosen) != 1:
        names = ", ".join(repr(tier["name"]) for tier in tiers) or "none"
        raise CorpusError(f"{path} needs one tier named 'words', or a .txt beside it. Its tiers: {names}.")
    return " ".join(word for _, _, label in chosen[0]["entries"] for word in label.split())


class AlignmentFolder:
    def __init__(self, folder: Url, storage_options: StorageOptions | None = None) -> None:
        self._folder = folder

    def find(self, id: str, stem: str | None = None) -> Alignment | None:
        raise NotImplementedError
