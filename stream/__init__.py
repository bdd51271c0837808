"""Stream speech datasets into training as length-bucketed batches."""

from typing import TYPE_CHECKING

from shardwriter.errors import CodecError, DatasetError, SpeechShardsError, StorageError, UsageError, WorkerError
from shardwriter.lazy import lazy_exports

if TYPE_CHECKING:
    from stream import hf as hf
    from stream.dataset import Dataset
    from stream.fetch.selection import Selection
    from stream.fetch.table import Table
    from stream.lightning import LightningBatches
    from stream.loader import Loader
    from stream.options import Source
    from stream.plan.random import Random
    from stream.recipes.audio import AudioItem, SimpleRecipe
    from stream.recipes.base import NO_ROW, Context, Draws, Read, Recipe, Work
    from stream.recipes.codec_lm import CodecLM
    from stream.recipes.delayed_codes import DelayedCodes
    from stream.recipes.durations import Durations
    from stream.recipes.items import Item, collate
    from stream.recipes.paired_voice import PairedVoice
    from stream.recipes.preference_pairs import PreferencePairs
    from stream.recipes.speakers import speaker_ids
    from stream.recipes.tacotron import FastPitch, Tacotron
    from stream.recipes.waveform import Waveform

_HOMES = {
    "AudioItem": "recipes.audio",
    "CodecLM": "recipes.codec_lm",
    "Context": "recipes.base",
    "Dataset": "dataset",
    "DelayedCodes": "recipes.delayed_codes",
    "Draws": "recipes.base",
    "Durations": "recipes.durations",
    "FastPitch": "recipes.tacotron",
    "Item": "recipes.items",
    "LightningBatches": "lightning",
    "Loader": "loader",
    "NO_ROW": "recipes.base",
    "PairedVoice": "recipes.paired_voice",
    "PreferencePairs": "recipes.preference_pairs",
    "Random": "plan.random",
    "Read": "recipes.base",
    "Recipe": "recipes.base",
    "Selection": "fetch.selection",
    "SimpleRecipe": "recipes.audio",
    "Source": "options",
    "Table": "fetch.table",
    "Tacotron": "recipes.tacotron",
    "Waveform": "recipes.waveform",
    "Work": "recipes.base",
    "collate": "recipes.items",
    "speaker_ids": "recipes.speakers",
}

__all__ = [
    "NO_ROW",
    "AudioItem",
    "CodecError",
    "CodecLM",
    "Context",
    "Dataset",
    "DatasetError",
    "DelayedCodes",
    "Draws",
    "Durations",
    "FastPitch",
    "Item",
    "LightningBatches",
    "Loader",
    "PairedVoice",
    "PreferencePairs",
    "Random",
    "Read",
    "Recipe",
    "Selection",
    "SimpleRecipe",
    "Source",
    "SpeechShardsError",
    "StorageError",
    "Table",
    "Tacotron",
    "UsageError",
    "Waveform",
    "Work",
    "WorkerError",
    "collate",
    "speaker_ids",
]

# `hf` needs an extra, so `import *` leaves it out.
__getattr__ = lazy_exports(__name__, _HOMES | {"hf": "hf"})
