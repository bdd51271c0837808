"""Batches for codec language models, such as VALL-E, VoiceCraft and VoiceStar."""

from stream.recipes.codec_lm.recipe import CodecLM as CodecLM
