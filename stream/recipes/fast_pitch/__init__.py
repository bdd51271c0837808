"""Batches of phoneme ids and mels with pitch, energy and a prior, for FastPitch."""

from stream.recipes.fast_pitch.recipe import FastPitch as FastPitch
