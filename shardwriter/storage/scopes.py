"""Which storage options go where. Credentials go only to places that the user named, never to one that a file names.

A scope is a host such as https://lab.org, a bucket such as s3://speech, or all buckets of a service, such as s3://.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.storage.urls import StorageOptions, Url, is_remote, origin, redact

PATIENCE = ("stall_seconds", "max_attempts")
WEB_CREDENTIALS = ("headers", "auth", "cookies", "params")

_ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
# Their URLs name a bucket or a repository. The host that gets the credentials comes from the user's settings.
_SERVICES = ("s3://", "gs://", "az://", "hf://")
_AZURE_ACCOUNT = re.compile(r"az://(.+)\.(?:dfs|blob)\.core\.windows\.net.*", re.S)
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def protocol_of(url: str) -> str:
    protocol = url.partition("://")[0]
    return _ALIASES.get(protocol, protocol)


def scope_of(url: str) -> str:
    """The narrowest scope that holds a URL, in one spelling."""
    protocol, place = protocol_of(url), origin(url).partition("://")[2].lower()
    scope = f"{protocol}://{'' if protocol == 'hf' else place.removesuffix(_USUAL_PORTS.get(protocol, ''))}"
    return _AZURE_ACCOUNT.sub(r"az://\1.blob.core.windows.net", scope)


def scoped(options: StorageOptions | None, named: Iterable[Url]) -> dict[str, Any]:
    """The options with each loose one moved under the scopes of the URLs that the user named."""
    if not isinstance(options, Mapping | None):
        raise UsageError(f"storage_options must be a mapping, not a {type(options).__name__}.")
    given = dict(options or {})
    everywhere = {name: given.pop(name) for name in PATIENCE if name in given}
    explicit = {key: given.pop(key) for key in list(given) if "://" in str(key)}
    scopes: dict[str, dict[str, Any]] = defaultdict(dict)
    for url in (os.fspath(one) for one in named):
        if is_remote(url):
            service = f"{protocol_of(url)}://"
            scopes[scope_of(url) if service not in _SERVICES or _names_account(url) else service] |= given
        else:
            for service in _SERVICES if given else ():
                scopes[service] |= {name: value for name, value in given.items() if _suits(service, name, value)}
    for key, own in explicit.items():
        _require_scope(key, own)
        scopes[scope_of(key)] |= own
    return everywhere | dict(scopes)


def options_for(url: str, options: StorageOptions) -> dict[str, Any]:
    """Those of the `scoped` options that a URL's client gets."""
    scope, service = scope_of(url), f"{protocol_of(url)}://"
    if _names_account(url) and scope not in options:
        # No option keeps adlfs from sending an account what it finds in the environment.
        raise UsageError(
            f"Won't read {redact(url)}: you didn't name its account, which would get this machine's Azure "
            f"credentials. If you trust it, give {how_to_scope(url, 'anon', 'false')}."
        )
    shared = options.get(service, {}) if service in _SERVICES and not _names_account(url) else {}
    return {name: options[name] for name in PATIENCE if name in options} | dict(shared) | dict(options.get(scope, {}))


def how_to_scope(url: str, name: str = "KEY", value: str = "VALUE") -> str:
    scope, in_python = scope_of(redact(url)), {"true": "True", "false": "False"}.get(value, value)
    return f'--storage-option {scope},{name}={value} or storage_options={{"{scope}": {{"{name}": {in_python}}}}}'


def _names_account(url: str) -> bool:
    return bool(_AZURE_ACCOUNT.fullmatch(scope_of(url)))


def _suits(service: str, name: str, value: object) -> bool:
    """Whether an option given with a local path may go to the buckets that its files name."""
    if name == "token":  # Three services have one. S3's is sent only along with S3's keys.
        owner = "hf://" if value is False or str(value).startswith("hf_") else "gs://" if value == "anon" else "s3://"
        return service == owner
    return name not in (*WEB_CREDENTIALS, "username", "password")


def _require_scope(key: str, own: object) -> None:
    scope = scope_of(redact(key))
    if scope in ("http://", "https://") or not is_remote(key):
        raise UsageError(f"The storage options for {scope} must name a host, as in https://lab.org.")
    if key not in (origin(key), f"{origin(key)}/"):
        raise UsageError(f"Storage options are for a whole host or bucket. Give them for just {scope}.")
    if not isinstance(own, Mapping):
        raise UsageError(f"The storage options for {key} must be a mapping, not a {type(own).__name__}.")
