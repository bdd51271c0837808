"""Pack audio, phonemes and codec codes into WebDataset shards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwriter.errors import (
    AudioError,
    CodecError,
    CorpusError,
    DatasetError,
    SpeechShardsError,
    StorageError,
    UsageError,
)
from shardwriter.utterance import Alignment, Command, Interval, Rejected, TarMember, Utterance

if TYPE_CHECKING:
    from shardwriter.audio.stretch import time_stretch
    from shardwriter.codecs.load import load_codec
    from shardwriter.codecs.protocol import Codec
    from shardwriter.corpora.layouts import open_corpus, read_corpus
    from shardwriter.corpora.options import ReadOptions
    from shardwriter.jobs.add import add
    from shardwriter.jobs.export import export
    from shardwriter.jobs.pack import index, pack
    from shardwriter.jobs.split import split
    from shardwriter.jobs.summary import Summary
    from shardwriter.text.espeak import phonemize

# Imported on first use, so that `--help` and `info` start without torch.
_HOMES = {
    "Codec": "codecs.protocol",
    "ReadOptions": "corpora.options",
    "Summary": "jobs.summary",
    "add": "jobs.add",
    "export": "jobs.export",
    "index": "jobs.pack",
    "load_codec": "codecs.load",
    "open_corpus": "corpora.layouts",
    "pack": "jobs.pack",
    "phonemize": "text.espeak",
    "read_corpus": "corpora.layouts",
    "split": "jobs.split",
    "time_stretch": "audio.stretch",
}

__all__ = [
    "Alignment",
    "AudioError",
    "Codec",
    "CodecError",
    "Command",
    "CorpusError",
    "DatasetError",
    "Interval",
    "ReadOptions",
    "Rejected",
    "SpeechShardsError",
    "StorageError",
    "Summary",
    "TarMember",
    "UsageError",
    "Utterance",
    "add",
    "export",
    "index",
    "load_codec",
    "open_corpus",
    "pack",
    "phonemize",
    "read_corpus",
    "split",
    "time_stretch",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
