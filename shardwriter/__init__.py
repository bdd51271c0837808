"""Pack audio, phonemes and codec codes into WebDataset shards."""

from typing import TYPE_CHECKING

from shardwriter.common.lazy import lazy_exports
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
    from shardwriter.corpora.corpus import open_corpus, read_corpus
    from shardwriter.corpora.options import ReadOptions
    from shardwriter.format.forms import ColumnForm
    from shardwriter.jobs.add import add
    from shardwriter.jobs.columns.kind import ColumnKind, Made
    from shardwriter.jobs.columns.registry import register_kind
    from shardwriter.jobs.commit import commit, discard
    from shardwriter.jobs.export import export
    from shardwriter.jobs.pack import index, pack
    from shardwriter.jobs.split import split
    from shardwriter.jobs.transaction.summary import Summary
    from shardwriter.jobs.verify import Verification, verify
    from shardwriter.text.espeak import phonemize

_HOMES = {
    "Codec": "codecs.protocol",
    "ColumnForm": "format.forms",
    "ColumnKind": "jobs.columns.kind",
    "Made": "jobs.columns.kind",
    "ReadOptions": "corpora.options",
    "Summary": "jobs.transaction.summary",
    "Verification": "jobs.verify",
    "add": "jobs.add",
    "commit": "jobs.commit",
    "discard": "jobs.commit",
    "export": "jobs.export",
    "index": "jobs.pack",
    "load_codec": "codecs.load",
    "open_corpus": "corpora.corpus",
    "pack": "jobs.pack",
    "phonemize": "text.espeak",
    "read_corpus": "corpora.corpus",
    "register_kind": "jobs.columns.registry",
    "split": "jobs.split",
    "time_stretch": "audio.stretch",
    "verify": "jobs.verify",
}

__all__ = [
    "Alignment",
    "AudioError",
    "Codec",
    "CodecError",
    "ColumnForm",
    "ColumnKind",
    "Command",
    "CorpusError",
    "DatasetError",
    "Interval",
    "Made",
    "ReadOptions",
    "Rejected",
    "SpeechShardsError",
    "StorageError",
    "Summary",
    "TarMember",
    "UsageError",
    "Utterance",
    "Verification",
    "add",
    "commit",
    "discard",
    "export",
    "index",
    "load_codec",
    "open_corpus",
    "pack",
    "phonemize",
    "read_corpus",
    "register_kind",
    "split",
    "time_stretch",
    "verify",
]

__getattr__ = lazy_exports(__name__, _HOMES)
