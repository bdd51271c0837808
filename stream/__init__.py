"""Stream speech datasets into training as length-bucketed batches."""

from typing import TYPE_CHECKING

from shardwriter.common.lazy import lazy_exports
from shardwriter.errors import CodecError, DatasetError, SpeechShardsError, StorageError, UsageError, WorkerError

if TYPE_CHECKING:
    from stream import hf as hf
    from stream.catalog.selection import Selection
    from stream.catalog.table import Table
    from stream.dataset import Dataset
    from stream.lightning import LightningBatches
    from stream.loader import Loader
    from stream.plan.random import Random
    from stream.recipes.audio import AudioItem
    from stream.recipes.base import NO_ROW, Context, Draws, Read, Recipe, Work
    from stream.recipes.codec_lm import CodecLM
    from stream.recipes.delayed_codes import DelayedCodes
    from stream.recipes.durations import Durations
    from stream.recipes.fast_pitch import FastPitch
    from stream.recipes.items import Item, collate
    from stream.recipes.paired_voice import PairedVoice
    from stream.recipes.preference_pairs import PreferencePairs
    from stream.recipes.simple import SimpleRecipe
    from stream.recipes.tacotron import Tacotron
    from stream.recipes.transforms.transform import DatasetTransform, Timing, Transform, TransformItem
    from stream.recipes.waveform import Waveform
    from stream.run.options import Source
    from stream.run.speaker_ids import speaker_ids

_HOMES = {
    "AudioItem": "recipes.audio",
    "CodecLM": "recipes.codec_lm",
    "Context": "recipes.base",
    "Dataset": "dataset",
    "DatasetTransform": "recipes.transforms.transform",
    "DelayedCodes": "recipes.delayed_codes",
    "Draws": "recipes.base",
    "Durations": "recipes.durations",
    "FastPitch": "recipes.fast_pitch",
    "Item": "recipes.items",
    "LightningBatches": "lightning",
    "Loader": "loader",
    "NO_ROW": "recipes.base",
    "PairedVoice": "recipes.paired_voice",
    "PreferencePairs": "recipes.preference_pairs",
    "Random": "plan.random",
    "Read": "recipes.base",
    "Recipe": "recipes.base",
    "Selection": "catalog.selection",
    "SimpleRecipe": "recipes.simple",
    "Source": "run.options",
    "Table": "catalog.table",
    "Tacotron": "recipes.tacotron",
    "Timing": "recipes.transforms.transform",
    "Transform": "recipes.transforms.transform",
    "TransformItem": "recipes.transforms.transform",
    "Waveform": "recipes.waveform",
    "Work": "recipes.base",
    "collate": "recipes.items",
    "speaker_ids": "run.speaker_ids",
}

__all__ = [
    "NO_ROW",
    "AudioItem",
    "CodecError",
    "CodecLM",
    "Context",
    "Dataset",
    "DatasetError",
    "DatasetTransform",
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
    "Timing",
    "Transform",
    "TransformItem",
    "UsageError",
    "Waveform",
    "Work",
    "WorkerError",
    "collate",
    "speaker_ids",
]

# `hf` needs an extra, so `import *` leaves it out.
__getattr__ = lazy_exports(__name__, _HOMES | {"hf": "hf"})
