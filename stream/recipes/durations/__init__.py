"""Batches of aligned phones and their durations, for FastSpeech 2 and its kin."""

from stream.recipes.durations.recipe import Durations as Durations
