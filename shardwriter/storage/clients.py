"""This process's client for each kind of store and set of options."""

import os
from typing import Any

import fsspec
from fsspec.utils import tokenize

from shardwriter.errors import UsageError, first_line
from shardwriter.storage.remote import Remote
from shardwriter.storage.retries import Patience
from shardwriter.storage.urls import StorageOptions, redact, redact_text

_OWN_OPTIONS = ("stall_seconds", "max_attempts")
_EXTRAS = {"gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}

# A client inherited through a fork must be neither used nor collected: closing it would close the parent's
# connections. So clients are kept for good, under the process that made them.
_remotes: dict[tuple[int, str], Remote] = {}


def remote_for(url: str, options: StorageOptions | None) -> Remote:
    protocol = url.partition("://")[0]
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except (ValueError, ImportError) as error:
        way_out = "Use a local path, s3:// or another fsspec URL"
        if protocol in _EXTRAS:
            way_out = f"Install its client with `pip install '.[{_EXTRAS[protocol]}]'` in speechshards' folder"
        raise UsageError(f"Can't open {redact(url)}: {redact_text(first_line(error))}. {way_out}.") from None
    settings = kind._get_kwargs_from_urls(url) | dict(options or {})
    key = os.getpid(), tokenize(protocol, settings)
    if key not in _remotes:
        _remotes.setdefault(key, _connect(protocol, kind, settings))
    return _remotes[key]


def _connect(protocol: str, kind: Any, settings: dict[str, Any]) -> Remote:
    patience = Patience(**{name: settings.pop(name) for name in _OWN_OPTIONS if name in settings})
    if protocol in ("s3", "s3a"):
        from shardwriter.storage.s3 import S3

        return S3(settings, patience)
    if protocol in ("http", "https"):
        from shardwriter.storage.web import Web

        return Web(settings, patience)
    if protocol == "hf":
        from shardwriter.storage.hub import Hub

        return Hub(settings, patience)
    return Remote(kind(**settings), patience)


def filesystem(url: str, options: StorageOptions | None) -> Any:
    """The fsspec client for a URL."""
    return remote_for(url, options).client
