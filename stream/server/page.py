"""The page's own files."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

STATIC_PREFIX = "/static/"

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {
    file.name: (file.read_bytes(), media_type)
    for file in (files(__package__) / "static").iterdir()
    if (media_type := _TYPES.get(file.name.split(".")[-1]))
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return page_file("index.html")


@router.get(STATIC_PREFIX + "{name}")
async def static(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "The page has no such file.")
    return page_file(name)


def page_file(name: str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    content, media_type = _FILES[name]
    return Response(content, status, {"Cache-Control": "no-cache", **(headers or {})}, media_type)
