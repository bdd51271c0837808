"""How far a header's claim of length is trusted with an allocation."""

TRUSTED_VALUES = 1 << 22
_TRUSTED_VALUES_A_BYTE = 32


def is_trusted(values: int, file_bytes: int) -> bool:
    return 0 < values <= max(TRUSTED_VALUES, _TRUSTED_VALUES_A_BYTE * file_bytes)
