"""What every request passes first: its path, its origin and its token."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream.server.page import STATIC_PREFIX, page_file
from stream.server.service import Service
from stream.server.settings import is_loopback

HEALTH = "/healthz"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; media-src blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._settings, self._metrics = app, service.settings, service.metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                self._metrics.requests.labels(getattr(scope.get("route"), "path", "none"), message["status"]).inc()
            await send(message)

        await (self._refusal(scope["path"], Headers(scope=scope)) or self._app)(scope, receive, send_counted)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        token = self._settings.token
        if ".." in path.replace("\\", "/").split("/") or "\0" in path:
            return _refuse(400, "A path can't hold `..` or a null.")
        if path == HEALTH:
            return None
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and path != "/":
            return _refuse(403, "Pages from other sites may not use this server.")
        # A site can point its own name at 127.0.0.1, and the browser then lets it read the answers.
        if not (token or self._settings.no_auth or _names_loopback(headers.get("host", "localhost"))):
            return _refuse(403, "Without a token, only localhost is served. Start the server with --token-file.")
        if not token or path.startswith(STATIC_PREFIX):
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode()):
            return None
        if path == "/" and "text/html" in headers.get("accept", ""):
            return page_file("index.html", 401, _CHALLENGE)  # It holds no data, and asks for the token.
        problem = "The token is wrong." if scheme.lower() == "bearer" else "This server needs a bearer token."
        return _refuse(401, problem, _CHALLENGE)


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _refuse(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)
