"""The page's own files."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

STATIC_PREFIX = "/static/"

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return page_response(200, {})


@router.get(STATIC_PREFIX + "{name}")
async def static(name: str) -> Response:
    if name not in _contents():
        raise HTTPException(404, "The page has no such file.")
    return _response(name, 200, {})


def page_response(status: int, headers: Mapping[str, str]) -> Response:
    return _response("index.html", status, headers)


def _response(name: str, status: int, headers: Mapping[str, str]) -> Response:
    return Response(_contents()[name], status, {"Cache-Control": "no-cache", **headers}, _TYPES[name.split(".")[-1]])


@cache
def _contents() -> dict[str, bytes]:
    folder = files(__package__) / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name.split(".")[-1] in _TYPES}
