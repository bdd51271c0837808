"""Web servers, which are only read."""

import errno
import re
from collections.abc import Awaitable, Generator, Mapping
from inspect import signature
from typing import Any
from urllib.request import getproxies

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

from shardwriter.storage.download import Answer, Downloading
from shardwriter.storage.failures import Refused
from shardwriter.storage.remote import ByteRange
from shardwriter.storage.retries import Patience
from shardwriter.storage.scopes import WEB_CREDENTIALS
from shardwriter.storage.urls import StorageOptions, origin

_KEPT_REDIRECTS, _MOST_REDIRECTS = 10_000, 10
_REDIRECTS = (301, 302, 303, 307, 308)
# aiohttp's, which no public signature lists.
_REQUEST_OPTIONS = """allow_redirects auto_decompress chunked compress data expect100 fingerprint json max_field_size
    max_headers max_line_size max_redirects middlewares proxy proxy_auth proxy_headers raise_for_status read_bufsize
    read_until_eof server_hostname skip_auto_headers ssl ssl_context timeout trace_request_ctx verify_ssl""".split()


class _Request:
    """fsspec awaits a request, or enters it."""

    def __init__(self, response: Awaitable[aiohttp.ClientResponse]) -> None:
        self._pending = response

    def __await__(self) -> Generator[Any, None, aiohttp.ClientResponse]:
        return self._pending.__await__()

    async def __aenter__(self) -> aiohttp.ClientResponse:
        self._response = await self
        return self._response

    async def __aexit__(self, *failure: object) -> None:
        self._response.release()


class _Session:
    """Follows redirects itself. aiohttp would take a header such as X-Api-Key from one host to any other."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    def get(self, url: yarl.URL, **options: Any) -> _Request:
        """What fsspec calls for a listing."""
        return _Request(self.follow(url, url, options, {}))

    head = get

    async def follow(
        self, target: yarl.URL, home: yarl.URL, given: Mapping[str, Any], headers: Mapping[str, str]
    ) -> Any:
        """The credentials among `given` are for the host of `home`, and `headers` are for any."""
        for _ in range(_MOST_REDIRECTS):
            options = {**given, "allow_redirects": False}
            if target != home:
                options.pop("params", None)
            if target.origin() not in (home.origin(), home.origin().with_scheme("https")):
                options = {name: value for name, value in options.items() if name not in WEB_CREDENTIALS}
            elif home.user and not target.user:
                target = target.with_user(home.user).with_password(home.password)
            options["headers"] = {**options.get("headers", {}), **headers}
            response = await self._session.get(target, **options)
            if response.status not in _REDIRECTS or not (location := response.headers.get("Location")):
                return response
            response.release()
            # Quoting it anew could break its signature.
            target = response.url.join(yarl.URL(location, encoded=location.isascii() and " " not in location))
        raise Refused(response.status, f"with more than {_MOST_REDIRECTS} redirects in a row")


class _Client(HTTPFileSystem):  # type: ignore[misc]
    cachable = False

    async def set_session(self) -> _Session:
        return _Session(await super().set_session())


class Web(Downloading):
    OPTIONS = (*signature(HTTPFileSystem.__init__).parameters, *WEB_CREDENTIALS, *_REQUEST_OPTIONS)
    OPTIONS_HINT = "A token goes within headers, as in --storage-option 'headers.Authorization=Bearer TOKEN'."

    def __init__(self, options: StorageOptions, patience: Patience) -> None:
        stall = patience.stall_seconds
        session = {
            "timeout": aiohttp.ClientTimeout(total=None, sock_connect=stall, sock_read=stall),
            "trust_env": bool(getproxies()),  # It costs each request a trip through a thread.
            **(options.get("client_kwargs") or {}),
        }
        # A session would send its own to every host.
        own = {name: session.pop(name) for name in WEB_CREDENTIALS if name in session}
        headers = {**(own.get("headers") or {}), **(options.get("headers") or {})}
        settings = {**own, **options, "headers": headers, "client_kwargs": session}
        settings.pop("anon", None)  # A web server gets no credentials but those that are given.
        super().__init__(_Client(**settings), patience)
        # A hub counts requests against a rate limit, and its CDN, where they are redirected, doesn't.
        self._redirects: dict[str, yarl.URL] = {}

    async def get(self, url: str, byte_range: str | None) -> Answer:
        # A compressed body's ranges wouldn't be the file's.
        headers = {"Accept-Encoding": "identity"} | ({"Range": byte_range} if byte_range else {})
        session, home = await self.client.set_session(), self.client.encode_url(url)
        if target := self._redirects.get(url):
            try:
                return _answer(await session.follow(target, home, self.client.kwargs, headers))
            except (Refused, FileNotFoundError, aiohttp.ClientError, TimeoutError):
                self._redirects.pop(url, None)  # Its signature may have expired.
        response = await session.follow(home, home, self.client.kwargs, headers)
        # Only ranges, since the one file that changes, the manifest, is read whole.
        if response.status == 206 and origin(str(response.url)) != origin(url):
            if len(self._redirects) >= _KEPT_REDIRECTS:
                self._redirects.clear()
            self._redirects[url] = response.url
        return _answer(response)

    def size(self, url: str) -> int:
        total, _ = self.glance(url)
        return len(self.read([ByteRange(url)])[0]) if total is None else total

    def version(self, url: str) -> str:
        self._redirects.pop(url, None)  # A changed file may lie elsewhere.
        return super().version(url)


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
