"""Neural audio codecs behind one protocol."""

from typing import Literal, get_args

from shardwriter.errors import UsageError

Precision = Literal["float32", "tf32", "bfloat16"]

# Each codec's class, which is imported only to load one, and the hub's repository for each of its names.
# A checkpoint goes to the last class that owns it.
CODECS: dict[str, dict[str, str]] = {
    "shardwriter.codecs.library:LibraryCodec": {},
    "shardwriter.codecs.snac:Snac": {f"snac_{rate}khz": f"hubertsiuzdak/snac_{rate}khz" for rate in (24, 32, 44)},
    "shardwriter.codecs.mimi:Mimi": {"mimi": "kyutai/mimi"},
    "shardwriter.codecs.encodec:Encodec": {"encodec_24khz": "facebook/encodec_24khz"},
}
HUB_MODELS = {name: repository for names in CODECS.values() for name, repository in names.items()}


def check_precision(name: str, precision: object) -> None:
    if precision not in get_args(Precision):
        raise UsageError(f"{name} must be one of {', '.join(get_args(Precision))}, not {precision!r}.")
