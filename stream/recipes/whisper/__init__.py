"""Batches of log-mels and labels, for fine-tuning Whisper."""

from stream.recipes.whisper.recipe import Whisper as Whisper
