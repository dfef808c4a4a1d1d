"""Serves the static files, and the one HTML shell that every page's address answers with."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import quote

from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from runtime.errors import NotFound
from runtime.web.responses import Refusal

STATIC = Path(__file__).with_name("static")
BASE = '<base href="{}/">'

files = StaticFiles(directory=STATIC)


async def page(scope: Scope, segments: list[str]) -> Response:
    """Neither holds any data, so neither asks who the reader is."""
    if scope["method"] not in ("GET", "HEAD"):
        raise Refusal(405, "A page can only be read. The API is under /api/v1.", {"allow": "GET"})
    if segments[:1] == ["static"]:
        if not all(part.isprintable() for part in segments):
            raise NotFound("There is no such file.")
        response = await files.get_response("/".join(segments[1:]), scope)
    else:
        prefix = quote(scope.get("root_path", "").rstrip("/"))
        shell = (STATIC / "index.html").read_text(encoding="utf-8")
        response = HTMLResponse(shell.replace(BASE.format(""), BASE.format(prefix), 1))
    # Browsers ask whether their copy still holds, so an upgrade never mixes old and new files.
    response.headers["cache-control"] = "no-cache"
    return response
