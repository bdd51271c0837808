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
from shardwriter.utterance import Rejected, Utterance

if TYPE_CHECKING:
    from shardwriter.audio.stretch import time_stretch
    from shardwriter.codecs.load import load_codec
    from shardwriter.codecs.protocol import Codec
    from shardwriter.corpora.layouts import read_corpus
    from shardwriter.jobs.pack import pack
    from shardwriter.jobs.summary import Summary
    from shardwriter.text.espeak import phonemize

# Imported on first use, so that `--help` and `info` start without torch.
_HOMES = {
    "Codec": "codecs.protocol",
    "Summary": "jobs.summary",
    "load_codec": "codecs.load",
    "pack": "jobs.pack",
    "phonemize": "text.espeak",
    "read_corpus": "corpora.layouts",
    "time_stretch": "audio.stretch",
}

__all__ = [
    "AudioError",
    "Codec",
    "CodecError",
    "CorpusError",
    "DatasetError",
    "Rejected",
    "SpeechShardsError",
    "StorageError",
    "Summary",
    "UsageError",
    "Utterance",
    "load_codec",
    "pack",
    "phonemize",
    "read_corpus",
    "time_stretch",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
