"""Batches of text tokens with their audio, for Tortoise and XTTS."""

from stream.recipes.paired_voice.recipe import PairedVoice as PairedVoice
