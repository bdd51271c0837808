"""Vowelled Modern Standard Arabic, from its script or from Buckwalter's letters, as tokens of a fixed table."""

from shardwriter.text.arabic.tokens import LANGUAGE, TOKENS, is_msa

__all__ = ["LANGUAGE", "TOKENS", "is_msa"]
