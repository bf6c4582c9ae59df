"""The token exchange. Requests and errors take OAuth's forms, so that any OAuth library can make the call."""

import re
from urllib.parse import parse_qsl

from fastapi import Response

from registry.schema.base import quote
from registry.schema.errors import Invalid, Refusal
from registry.schema.limits import KIB
from registry.schema.workload_identity import (
    EXCHANGE_GRANT,
    JWT_TYPE,
    TOKEN_PATH,
    ExchangedToken,
    ExchangeRequest,
    OAuthError,
)
from registry.web.context import Context
from registry.web.guard import GuardedRoute, guarded_router
from registry.web.openapi.examples import JWS
from registry.web.openapi.operations import BODY_LIMIT, operation, with_errors
from registry.web.requests import read_body, validate
from registry.web.responses import JSON, refusal_headers

_MAX_FORM_BYTES = 16 * KIB
_NO_STORE = {"Cache-Control": "no-store", "Pragma": "no-cache"}
_ERROR_OF_CODE = {"UnsupportedGrantType": "unsupported_grant_type", "Forbidden": "invalid_target"}


class _OAuthRoute(GuardedRoute):
    def refuse(self, refusal: Refusal) -> Response:
        status = refusal.status if refusal.status in (413, 429, 503) else 400
        # RFC 8693, 2.2.2: a subject token that is not accepted is an invalid request too.
        usual = "temporarily_unavailable" if status in (429, 503) else "invalid_request"
        # RFC 6749, 5.2 allows printable ASCII in a description, less the quotation mark and the backslash.
        description = re.sub(r"[^ !#-\[\]-~]", "?", refusal.detail.replace('"', "'"))
        error = OAuthError(error=_ERROR_OF_CODE.get(refusal.code, usual), error_description=description)
        return Response(error.model_dump_json(), status, refusal_headers(status) | _NO_STORE, JSON)


router = guarded_router("Identity", _OAuthRoute)

_EXCHANGE = with_errors(
    operation(
        "anyone",
        example={"access_token": JWS, "issued_token_type": JWT_TYPE, "token_type": "Bearer", "expires_in": 600},
    ),
    OAuthError.model_json_schema(),
    {400: "The request, its token or its audience is refused", 413: "Content Too Large", 429: "Too Many Requests"},
)
_FORM = {
    "schema": ExchangeRequest.model_json_schema(),
    "example": {
        "grant_type": EXCHANGE_GRANT,
        "subject_token": JWS,
        "subject_token_type": JWT_TYPE,
        "audience": "vault",
    },
}
_EXCHANGE["openapi_extra"] |= {
    BODY_LIMIT: _MAX_FORM_BYTES,
    "requestBody": {"required": True, "content": {"application/x-www-form-urlencoded": _FORM}},
}


@router.post(TOKEN_PATH, **_EXCHANGE)
async def exchange_token(context: Context, response: Response) -> ExchangedToken:
    """Exchange a member's ServiceAccount token for an identity token that names the workload, as in RFC 8693."""
    body = await read_body(context, _MAX_FORM_BYTES)
    response.headers.update(_NO_STORE)
    core, address = context.core, context.address
    return await core.fair_queue.run(
        f"address:{address}", lambda: core.token_exchange.exchange(_parse_form(body), address)
    )


def _parse_form(body: bytes) -> ExchangeRequest:
    form: dict[str, str] = {}
    for name, value in parse_qsl(body.decode(errors="replace")):
        if name in form:
            raise Invalid(f"{quote(name)} is given twice")
        form[name] = value
    if "grant_type" not in form:
        raise Invalid("grant_type is missing; send the parameters as application/x-www-form-urlencoded")
    if form["grant_type"] != EXCHANGE_GRANT:
        raise Invalid(f"the only grant_type is {EXCHANGE_GRANT}", code="UnsupportedGrantType")
    # Ignoring either would give a token that means something other than what was asked for.
    if unsupported := sorted(form.keys() & {"actor_token", "resource"}):
        raise Invalid(f"{unsupported[0]} is not supported; give only subject_token and audience")
    return validate(ExchangeRequest, form)
