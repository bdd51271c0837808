"""Neural audio codecs behind one protocol."""

from typing import Literal, get_args

from shardwriter.errors import UsageError

Precision = Literal["float32", "tf32", "bfloat16"]

HUB_MODELS = {"mimi": "kyutai/mimi", "encodec_24khz": "facebook/encodec_24khz"}


def check_precision(name: str, precision: object) -> None:
    if precision not in get_args(Precision):
        raise UsageError(f"{name} must be one of {', '.join(get_args(Precision))}, not {precision!r}.")
