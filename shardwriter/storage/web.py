"""Web servers, which are only read."""

import errno
import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

from shardwriter.errors import UsageError
from shardwriter.storage.download import Answer, Downloading
from shardwriter.storage.failures import Refused, answer_of
from shardwriter.storage.remote import Part
from shardwriter.storage.retries import Patience
from shardwriter.storage.urls import StorageOptions, origin, redact

_KEPT_REDIRECTS, _MOST_REDIRECTS = 10_000, 10
_REDIRECTS = (301, 302, 303, 307, 308)
_CREDENTIALS = ("headers", "auth", "cookies")


class Web(Downloading):
    def __init__(self, options: StorageOptions, patience: Patience) -> None:
        stall = patience.stall_seconds
        session = {
            "timeout": aiohttp.ClientTimeout(total=None, sock_connect=stall, sock_read=stall),
            "trust_env": bool(getproxies()),  # It costs each request a trip through a thread.
            **(options.get("client_kwargs") or {}),
        }
        # A session would send its own to every host.
        own = {name: session.pop(name) for name in _CREDENTIALS if name in session}
        headers = {**(own.get("headers") or {}), **(options.get("headers") or {})}
        options = {**own, **options, "headers": headers, "client_kwargs": session}
        super().__init__(HTTPFileSystem(**options, skip_instance_cache=True), patience)
        # A hub counts requests against a rate limit, and its CDN, where they are redirected, doesn't.
        self._redirects: dict[str, yarl.URL] = {}

    async def get(self, url: str, byte_range: str | None) -> Answer:
        # A compressed body's ranges wouldn't be the file's.
        headers = {"Accept-Encoding": "identity"} | ({"Range": byte_range} if byte_range else {})
        if target := self._redirects.get(url):
            try:
                return _answer(await self._follow(target, url, headers))
            except (Refused, FileNotFoundError, aiohttp.ClientError, TimeoutError):
                self._redirects.pop(url, None)  # Its signature may have expired.
        response = await self._follow(self.client.encode_url(url), url, headers)
        # Only ranges, since the one file that changes, the manifest, is read whole.
        if response.status == 206 and origin(str(response.url)) != origin(url):
            if len(self._redirects) >= _KEPT_REDIRECTS:
                self._redirects.clear()
            self._redirects[url] = response.url
        return _answer(response)

    async def _follow(self, target: yarl.URL, url: str, headers: Mapping[str, str]) -> Any:
        """aiohttp's own redirects would take a header such as X-Api-Key from `url`'s host to any other."""
        session, home = await self.client.set_session(), self.client.encode_url(url)
        for _ in range(_MOST_REDIRECTS):
            options = self.client.kwargs | {"allow_redirects": False}
            if target != home:
                options.pop("params", None)
            if target.origin() not in (home.origin(), home.origin().with_scheme("https")):
                options = {name: value for name, value in options.items() if name not in _CREDENTIALS}
            elif home.user and not target.user:
                target = target.with_user(home.user).with_password(home.password)
            response = await session.get(target, **options | {"headers": {**options.get("headers", {}), **headers}})
            if response.status not in _REDIRECTS or not (location := response.headers.get("Location")):
                return response
            response.release()
            # Quoting it anew could break its signature.
            target = response.url.join(yarl.URL(location, encoded=location.isascii() and " " not in location))
        raise Refused(response.status, f"with more than {_MOST_REDIRECTS} redirects in a row")

    def size(self, url: str) -> int:
        """By a GET, since a signed URL is good for one method only."""

        async def ask() -> int | None:
            with closing(await self.get(url, "bytes=0-0")) as answer:
                return answer.extent()[2]

        try:
            total: int | None = self.wait(self.patience.call_async(ask, url))
        except Refused as error:
            if answer_of(error)[0] != 416:
                raise
            return 0
        return len(self.read([Part(url)])[0]) if total is None else total

    def write(self, url: str, data: bytes) -> None:
        raise _read_only(url)

    def upload(self, local: Path, url: str) -> None:
        raise _read_only(url)

    def create(self, url: str, data: bytes) -> bool:
        raise _read_only(url)


def _read_only(url: str) -> UsageError:
    return UsageError(f"Can't write {redact(url)}: a web address is only read. Write to a folder or to s3://.")


def _answer(response: Any) -> Answer:
    headers = response.headers
    if response.status not in (200, 206):
        response.release()
        if response.status in (404, 410):
            raise FileNotFoundError(errno.ENOENT, "No such file")
        raise Refused(response.status, response.reason, _asked_pause(headers))
    # aiohttp unpacks a body that was compressed all the same, and its length is then another.
    length = None if headers.get("Content-Encoding", "identity") != "identity" else response.content_length
    content_range = headers.get("Content-Range") if response.status == 206 else None
    version = headers.get("ETag") or headers.get("Last-Modified")
    return Answer(content_range, length, version, response.content.read, response.release)


def _asked_pause(headers: Mapping[str, str]) -> float:
    """From Retry-After, or from Hugging Face's RateLimit once it is used up."""
    found = re.fullmatch(r"(\d{1,6})", headers.get("Retry-After", "")) or re.search(
        r"\br=0;\s*t=(\d{1,6})", headers.get("RateLimit", "")
    )
    return float(found[1]) if found else 0.0
