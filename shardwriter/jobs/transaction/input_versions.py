"""Telling, without reading it, whether an input has changed since a job was stopped."""

import hashlib
import inspect
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from shardwriter.errors import StorageError
from shardwriter.jobs.transaction.records import digest
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.clients import remote_for
from shardwriter.storage.failures import storage_errors
from shardwriter.storage.remote import CONCURRENT_REQUESTS, version_of
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url, is_remote, is_web, redact
from shardwriter.utterance import TarMember, Utterance

_APART = ("audio", "codes", "source", "corpus", "stored")
_FIELDS = [field.name for field in fields(Utterance) if field.name not in _APART]
# The parameters by which S3, Google Cloud, CloudFront and Azure sign a URL.
_SIGNATURE = re.compile(r"(x-amz-|x-goog-)?signature=|sig=", re.I)
_SIGNING = re.compile(
    r"(x-(amz|goog)-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid"
    r"|sig|s[eprtv]|spr|sk(oid|tid|[estv]))=",
    re.I,
)


def audio_name(audio: object) -> str:
    """The same when a URL is signed anew. The rest of a query may choose the file, so only its hash may be stored."""
    if isinstance(audio, TarMember):
        return str(replace(audio, tar=audio_name(audio.tar)))
    if not isinstance(audio, str) or not is_remote(audio):
        return str(audio)
    pairs = audio.partition("?")[2].split("&")
    is_signed = any(map(_SIGNATURE.match, pairs))
    choosing = "&".join(pair for pair in pairs if not (is_signed and _SIGNING.match(pair)))
    return f"{redact(audio)}?{choosing}" if choosing else redact(audio)


def described(utterance: Utterance, *more: object) -> bytes:
    """All of it that is the same on every machine: not its audio's path."""
    codes = utterance.codes
    if codes is not None:
        codes = codes.shape, hashlib.sha256(np.asarray(codes, np.int64).tobytes()).digest()
    if stored := utterance.stored:
        audio = utterance.audio.crc32 if isinstance(utterance.audio, TarMember) else None
        more = (*more, stored.content(), sorted(stored.shard_columns), stored.attached, audio)
    return msgspec.json.encode([[getattr(utterance, name) for name in _FIELDS], codes, more])


def local_version(path: str) -> tuple[int, int]:
    """A file's size and time, or zeros."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0, 0
    return status.st_size, status.st_mtime_ns


class RemoteVersions:
    """The sizes and tags of remote files. Each is found once, and kept in the `database`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE remote (url TEXT PRIMARY KEY, version TEXT) WITHOUT ROWID")

    def of(self, urls: set[str], options: StorageOptions) -> dict[str, bytes]:
        """A folder is listed if it can be, which costs less than asking after each file."""
        for folder in {url.rpartition("/")[0] + "/" for url in urls}:
            if self._noted(folder) is None:
                self._note([(folder, ""), *_listed_versions(folder, options)])
        with RequestPool(CONCURRENT_REQUESTS) as pool:
            self._note(list(pool.map(partial(_asked_version, options), [u for u in urls if self._noted(u) is None])))
        return {url: os.fsencode(self._noted(url) or "") for url in urls}

    def _noted(self, url: str) -> str | None:
        found = self._database.execute("SELECT version FROM remote WHERE url = ?", (url,)).fetchone()
        return str(found[0]) if found else None

    def _note(self, versions: list[tuple[str, str]]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO remote VALUES (?, ?)", versions)
        # At once, since a write would keep the workers from reading their spans.
        self._database.commit()


def _listed_versions(folder: str, options: StorageOptions) -> Iterator[tuple[str, str]]:
    """A web server can't be listed, and a store may not allow it."""
    if is_web(folder):
        return
    with suppress(StorageError, FileNotFoundError), storage_errors("list", folder):
        for entry in remote_for(folder, options).request("ls", folder.removesuffix("/"), detail=True):
            yield folder + entry["name"].rpartition("/")[2], version_of(entry)


def _asked_version(options: StorageOptions, url: str) -> tuple[str, str]:
    """A file that is missing has an empty version."""
    with suppress(FileNotFoundError), storage_errors("read", url):
        return url, remote_for(url, options).version(url)
    return url, ""


def folder_version(folder: Url, options: StorageOptions | None, ending: str) -> str:
    """Of its files with that ending, by their names and sizes, which are the same in a copy."""
    files = Store(folder, options).files()
    return digest([ascii(pair) for pair in files.items() if pair[0].lower().endswith(ending)])


def function_version(function: Any) -> str:
    """A digest of its source, where Python has it. Any two lambdas have the same name."""
    try:
        return digest(inspect.getsource(function))
    except (OSError, TypeError):
        return ""
