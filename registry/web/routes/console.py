"""The console's static files. They hold no data: the page asks the public API with the user's own token."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastapi import Response

from registry.schema.base import quote
from registry.schema.errors import NotFound
from registry.web.context import Context, RequestContext
from registry.web.guard import GuardedRoute, guarded_router
from registry.web.openapi.operations import operation

_ROOT = Path(__file__).parents[1] / "console"
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    # The files change with each release under the same names, so a browser must ask before it reuses one.
    "Cache-Control": "no-cache",
}


class _StaticRoute(GuardedRoute):
    """The page loads while the database is unavailable, and can then say so."""

    needs_current_view = False
    strict_query = False


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


router = guarded_router("Console", _StaticRoute)


@router.get("/", include_in_schema=False, response_class=Response, **operation("anyone"))
async def get_console(context: Context) -> Response:
    """The console's one page."""
    return _serve(context, "index.html")


@router.get("/console/{name:path}", include_in_schema=False, response_class=Response, **operation("anyone"))
async def get_console_file(context: Context, name: str) -> Response:
    """A script, style sheet or picture of the console."""
    return _serve(context, name)


@cache
def _files() -> dict[str, _File]:
    """Requests are looked up here, so a name from a request never reaches the file system."""
    contents = {path: path.read_bytes() for path in _ROOT.rglob("*") if path.suffix in _MEDIA_TYPES}
    return {
        path.relative_to(_ROOT).as_posix(): _File(
            content, _MEDIA_TYPES[path.suffix], f'"{hashlib.sha256(content).hexdigest()[:32]}"'
        )
        for path, content in contents.items()
    }


def _serve(context: RequestContext, name: str) -> Response:
    file = _files().get(name)
    if file is None:
        raise NotFound(f"the console has no file {quote(name)}")
    headers = _HEADERS | {"ETag": file.etag}
    if file.etag in context.request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(file.content, headers=headers, media_type=file.media_type)
