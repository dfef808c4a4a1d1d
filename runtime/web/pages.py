"""Serves the static files, and the one HTML shell that every page's address answers with."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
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


async def page(scope: Scope, segments: list[str], facts: Mapping[str, str]) -> Response:
    """Neither holds any data, so neither asks who the reader is."""
    if scope["method"] not in ("GET", "HEAD"):
        raise Refusal(405, "A page can only be read. The API is under /api/v1.", {"allow": "GET"})
    if segments[:1] == ["static"]:
        if not all(part.isprintable() for part in segments):
            raise NotFound("There is no such file.")
        response = await files.get_response("/".join(segments[1:]), scope)
    else:
        response = shell(scope, facts)
    # Browsers ask whether their copy still holds, so an upgrade never mixes old and new files.
    response.headers["cache-control"] = "no-cache"
    return response


def shell(scope: Scope, facts: Mapping[str, str], status: int = 200) -> Response:
    """`facts` are for the scripts, which find each as a meta element."""
    head = BASE.format(prefix_of(scope))
    head += "".join(f'\n<meta name="{name}" content="{escape(facts[name])}">' for name in facts)
    text = (STATIC / "index.html").read_text(encoding="utf-8")
    return HTMLResponse(text.replace(BASE.format(""), head, 1), status)


def prefix_of(scope: Scope) -> str:
    """The path that the application is mounted under, as it is written in an address."""
    return quote(str(scope.get("root_path", "")).rstrip("/"))
