"""The bearer token, as both sides read it."""

import os
import re
from pathlib import Path

from shardwriter.errors import UsageError
from shardwriter.text.files import read_text


def read_token(path: str | os.PathLike[str]) -> str:
    return checked_token(read_text(Path(path).expanduser(), UsageError), f"The token in {os.fspath(path)}")


def checked_token(text: object, name: str = "The token") -> str:
    if not isinstance(text, str) or not re.fullmatch(r"[!-~]{1,1024}", text.strip()):
        raise UsageError(
            f"{name} must be one word of up to 1,024 ASCII characters. Make one with `openssl rand -hex 32`."
        )
    return text.strip()
