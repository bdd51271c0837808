"""The system's own decoders. Those in soundfile's wheel give the same sound, but are slower, Opus by three times."""

import ctypes
from contextlib import suppress


def system_library(name: str) -> ctypes.CDLL | None:
    """By its file's name, since `ctypes.util.find_library` starts processes."""
    for file in (f"lib{name}.so.0", f"lib{name}.0.dylib"):
        with suppress(OSError):
            return ctypes.CDLL(file)
    return None
