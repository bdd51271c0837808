"""Stream speech datasets into training as length-bucketed batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwriter.errors import CodecError, DatasetError, SpeechShardsError, StorageError, UsageError

if TYPE_CHECKING:
    from stream.dataset import Dataset
    from stream.lightning import LightningBatches
    from stream.loader import Loader
    from stream.options import Source
    from stream.recipes.codec_lm import CodecLM
    from stream.recipes.waveform import Waveform

# Imported on first use, so that `--help` starts without torch.
_HOMES = {
    "CodecLM": "recipes.codec_lm",
    "Dataset": "dataset",
    "LightningBatches": "lightning",
    "Loader": "loader",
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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
