"""The release, as installed."""

from functools import cache
from importlib import metadata


@cache
def release() -> str:
    try:
        return metadata.version("speechshards")
    except metadata.PackageNotFoundError:  # Run from a checkout that was never installed.
        return "unknown"
