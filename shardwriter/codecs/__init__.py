"""Neural audio codecs behind one protocol."""

from typing import Literal

Precision = Literal["float32", "tf32", "bfloat16"]

HUB_MODELS = {"mimi": "kyutai/mimi", "encodec_24khz": "facebook/encodec_24khz"}
