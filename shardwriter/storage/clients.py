"""This process's client for each kind of store and set of options."""

import os
from pkgutil import resolve_name
from typing import Any

import fsspec
from fsspec.asyn import reset_lock
from fsspec.utils import tokenize

from shardwriter.errors import UsageError, first_line
from shardwriter.storage import secrets
from shardwriter.storage.failures import storage_errors
from shardwriter.storage.remote import Remote
from shardwriter.storage.retries import Patience
from shardwriter.storage.scopes import PATIENCE, options_for, protocol_of
from shardwriter.storage.urls import StorageOptions, redact, redact_text

# By protocol: the module beside this one, which is imported when it is needed, and its class.
_REMOTES = {"s3": "s3:S3", "gs": "gcs:Gcs", "az": "azure:Azure", "hf": "hub:Hub", "http": "web:Web", "https": "web:Web"}
_EXTRAS = {"gs": "gcs", "az": "azure"}

# A client inherited through a fork must be neither used nor collected: closing it would close the parent's
# connections. So clients are kept for good, under the process that made them.
_remotes: dict[tuple[int, str], Remote] = {}
# Older releases of fsspec would leave a forked process waiting on an event loop whose thread it doesn't have.
os.register_at_fork(after_in_child=reset_lock)


def remote_for(url: str, options: StorageOptions) -> Remote:
    """`options` must have been `scoped`."""
    protocol, own = protocol_of(url), options_for(url, options)
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except (ValueError, ImportError) as error:
        way_out = "Use a local path, s3:// or another fsspec URL"
        if protocol in _EXTRAS:
            way_out = f"Install its client with `pip install '.[{_EXTRAS[protocol]}]'` in speechshards' folder"
        raise UsageError(f"Can't open {redact(url)}: {redact_text(first_line(error))}. {way_out}.") from None
    with storage_errors("open", url):
        # fsspec's public way to the options within a URL, such as a host, also makes a client of its own.
        settings = kind._get_kwargs_from_urls(url) | own
        key = os.getpid(), tokenize(protocol, settings)
        if key not in _remotes:
            _remotes.setdefault(key, _connect(url, kind, settings))
    return _remotes[key]


def _connect(url: str, kind: Any, settings: dict[str, Any]) -> Remote:
    secrets.remember(settings)
    patience = Patience(**{name: settings.pop(name) for name in PATIENCE if name in settings})
    if not isinstance(settings.get("anon"), bool | None):
        raise UsageError("The storage option anon must be true or false.")
    if protocol_of(url) not in _REMOTES:
        return Remote(kind(**settings), patience)
    remote: type[Remote] = resolve_name(f"{__package__}.{_REMOTES[protocol_of(url)]}")
    remote.check_options(url, settings)
    return remote(settings, patience)
