"""The console's static files and its sign-in. For data, the page asks the public API with the user's token."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastapi import Response

from registry.identity.oidc_sign_in import AuthorizationRequest, OidcSignIn, Redemption
from registry.schema.base import quote
from registry.schema.errors import NotFound
from registry.schema.limits import KIB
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


@router.get("/console/sign-in", include_in_schema=False, **operation("anyone"))
async def get_issuer(context: Context) -> dict[str, str | None]:
    """The issuer to offer. It is not called, so the sign-in page never waits for it."""
    oidc = context.core.options.oidc
    return {"issuer": oidc.issuer if oidc else None}


@router.get("/console/sign-in/request", include_in_schema=False, **operation("anyone"))
async def get_authorization_request(context: Context) -> AuthorizationRequest:
    """Where to send the browser, and what to ask for."""
    return await _sign_in(context).authorization_request()


@router.post("/console/sign-in", include_in_schema=False, **operation("anyone", body={}, max_body=16 * KIB))
async def redeem_code(context: Context, redemption: Redemption, response: Response) -> dict[str, str]:
    """The ID token for the code that the issuer gave the browser."""
    response.headers["Cache-Control"] = "no-store"
    return {"token": await _sign_in(context).redeem(redemption, context.address)}


@router.get("/console/{name:path}", include_in_schema=False, response_class=Response, **operation("anyone"))
async def get_console_file(context: Context, name: str) -> Response:
    """A script, style sheet or picture of the console."""
    return _serve(context, name)


def _sign_in(context: RequestContext) -> OidcSignIn:
    if context.core.sign_in is None:
        raise NotFound("this registry has no OIDC issuer")
    return context.core.sign_in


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
