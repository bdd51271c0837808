"""Batches of codes in a delay pattern behind their text, for models in the style of Bark and MusicGen."""

from stream.recipes.delayed_codes.recipe import DelayedCodes as DelayedCodes
