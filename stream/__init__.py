"""Stream speech datasets into training as length-bucketed batches."""

from typing import TYPE_CHECKING

from shardwriter.errors import CodecError, DatasetError, SpeechShardsError, StorageError, UsageError
from shardwriter.lazy import lazy_exports

if TYPE_CHECKING:
    from stream.dataset import Dataset
    from stream.lightning import LightningBatches
    from stream.loader import Loader
    from stream.options import Source
    from stream.recipes.codec_lm import CodecLM
    from stream.recipes.waveform import Waveform

_HOMES = {
    "CodecLM": "recipes.codec_lm",
    "Dataset": "dataset",
    "DelayedCodes": "recipes.delayed_codes",
    "LightningBatches": "lightning",
    "Loader": "loader",
    "PairedVoice": "recipes.paired_voice",
    "PreferencePairs": "recipes.preference_pairs",
    "Source": "options",
    "Waveform": "recipes.waveform",
}

__all__ = [
    "CodecError",
    "CodecLM",
    "Dataset",
    "DatasetError",
    "LightningBatches",
    "Loader",
    "Source",
    "SpeechShardsError",
    "StorageError",
    "UsageError",
    "Waveform",
]

__getattr__ = lazy_exports(__name__, _HOMES)
