"""The live page and the API's page, which load nothing from other hosts."""

from __future__ import annotations

from importlib.resources import files

from fastapi import APIRouter
from fastapi.responses import Response

from dragoman.serve.refusals import Refusal

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Read once, so that no request leads to the file system.
_FILES = {
    file.name: (file.read_bytes(), _MEDIA_TYPES[suffix])
    for file in (files("dragoman.serve") / "static").iterdir()
    if (suffix := file.name.rpartition(".")[2]) in _MEDIA_TYPES
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def live_page() -> Response:
    return await static_file("index.html")


@router.get("/docs")
async def api_page() -> Response:
    return await static_file("docs.html")


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in _FILES:
        raise Refusal(404, "Not Found")
    content, media_type = _FILES[name]
    return Response(content, headers=_HEADERS, media_type=media_type)
