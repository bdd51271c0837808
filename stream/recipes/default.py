"""The recipe of a run that names none."""

from collections.abc import Sequence

from shardwriter.format.manifest import Manifest
from shardwriter.format.members import CODES, PHONEMES
from stream.recipes.base import Recipe
from stream.recipes.codec_lm import CodecLM
from stream.recipes.waveform import Waveform


def default_recipe(manifests: Sequence[Manifest]) -> Recipe:
    return CodecLM() if all({CODES, PHONEMES} <= manifest.columns.keys() for manifest in manifests) else Waveform()
