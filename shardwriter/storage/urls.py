"""Paths and URLs as text."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from shardwriter.storage.secrets import without_secrets

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any]

_ANY_URL = re.compile(r"\w+://[^\s'\"<>]+")
# The second form is for a password with an unquoted / or ?, where what follows the colon is no port.
_USER = re.compile(r"(?<=://)(?:[^/?]*@|[^/?:@\[]*:(?!\d*(?:[/?]|$))[^@]*@)")


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith(("file://", "local://"))


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_outside(path: str) -> bool:
    """Whether a path names its file in full, as an adopted tar's does."""
    return path.startswith("/") or "://" in path


def split_generation(url: str) -> tuple[str, int | None]:
    """A dataset's own URL, and the N of an ending #generation=N."""
    found = re.fullmatch(r"(.*)#generation=([0-9]{1,12})", url, re.DOTALL)
    return (found[1], int(found[2])) if found else (url, None)


def redact(url: str) -> str:
    """The URL without its password and query, which may hold a signature."""
    return _USER.sub("", url).partition("?")[0] if is_remote(url) else url


def redact_text(text: str) -> str:
    return without_secrets(_ANY_URL.sub(lambda found: redact(found[0]), text))


def origin(url: str) -> str:
    """The protocol and the host or bucket, as a client reads them: `a?@b` and `a#@b` are on the host a."""
    protocol, mark, rest = url.partition("://")
    return protocol + mark + re.split("[/?#]", rest)[0].rpartition("@")[2]


def local_path(url: str) -> Path:
    return Path(os.path.expanduser(url.removeprefix("file://").removeprefix("local://")))


def absolute(url: Url) -> str:
    text = os.fspath(url)
    if not is_remote(text):
        return os.path.abspath(local_path(text))
    base, mark, query = text.partition("?") if is_web(text) else (text, "", "")
    return base.rstrip("/") + mark + query


def below(folder: str, path: str) -> str:
    """On the web, a folder's query is a signature for all of its files."""
    if not is_web(folder):
        return f"{folder}/{path}"
    base, mark, query = folder.partition("?")
    return f"{base}/{quote(path, safe='/@:=+,')}{mark}{query}"


def folder_and_name(url: str) -> tuple[str, str]:
    """What `below` joins."""
    base, mark, query = url.partition("?") if is_web(url) else (url, "", "")
    folder, _, name = base.rpartition("/")
    return (folder or "/") + mark + query, unquote(name) if is_web(url) else name
