"""Workload identity: the keys that a member publishes, the token exchange of RFC 8693, and the token that it gives."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from registry.schema.base import Input, Model, is_none

TOKEN_PATH = "/v1/oauth/token"
EXCHANGE_GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
JWT_TYPE = "urn:ietf:params:oauth:token-type:jwt"
MAX_SERVICE_ACCOUNT_KEYS = 32

TokenType = Literal[
    "urn:ietf:params:oauth:token-type:jwt",
    "urn:ietf:params:oauth:token-type:id_token",
    "urn:ietf:params:oauth:token-type:access_token",
]
_Coordinate = Annotated[str, Field(max_length=88)]


class ServiceAccountKey(Model):
    """A public JWK. Only these members are kept, so a private one that is sent by mistake is never used."""

    kid: str = Field(max_length=128)
    kty: Literal["RSA", "EC"]
    # The lengths allow 8,192 bits and an exponent of 48, which bounds what one verification costs.
    n: Annotated[str, Field(max_length=1366)] | None = Field(default=None, exclude_if=is_none)
    e: Annotated[str, Field(max_length=8)] | None = Field(default=None, exclude_if=is_none)
    crv: Literal["P-256", "P-384", "P-521"] | None = Field(default=None, exclude_if=is_none)
    x: _Coordinate | None = Field(default=None, exclude_if=is_none)
    y: _Coordinate | None = Field(default=None, exclude_if=is_none)


class ServiceAccountIssuer(Input):
    """What verifies the tokens of a cluster's ServiceAccounts."""

    issuer: str = Field(default="", max_length=2048)
    keys: list[ServiceAccountKey] = Field(default_factory=list, max_length=MAX_SERVICE_ACCOUNT_KEYS)
    problem: str = Field(default="", max_length=1024)
    """Why the agent cannot read them. The keys are then the last that it did read."""


class ExchangeRequest(BaseModel):
    """Form-encoded. As OAuth requires, a parameter that is not known is ignored."""

    model_config = ConfigDict(hide_input_in_errors=True)

    grant_type: Literal["urn:ietf:params:oauth:grant-type:token-exchange"]
    subject_token: str = Field(
        repr=False, description="A ServiceAccount's token for the audience `<public URL>/v1/clusters/<name>`."
    )
    subject_token_type: TokenType = "urn:ietf:params:oauth:token-type:jwt"
    audience: str = Field(pattern=r"^[^\x00-\x1f\x7f]{1,256}$", description="Who the result is for.")
    requested_token_type: TokenType = "urn:ietf:params:oauth:token-type:jwt"


class ExchangedToken(BaseModel):
    access_token: str = Field(repr=False)
    issued_token_type: str
    token_type: str = "Bearer"
    expires_in: int = Field(description="Seconds.")


class OAuthError(BaseModel):
    """RFC 6749, 5.2."""

    error: str
    error_description: str


class Workload(Model):
    cluster_set: str
    cluster: str
    cluster_id: str
    namespace: str
    service_account: str
    pod: str | None = Field(default=None, exclude_if=is_none)


class WorkloadDocument(Model):
    """The payload of a workload's identity token.

    Beyond the standard claims it shares no name with a cluster's, so that a rule which was written for clusters, such
    as one on `clusterSet` or `labels`, never matches a pod.
    """

    iss: str
    sub: str
    """`workload:<clusterSet>:<id>:<namespace>:<serviceAccount>`"""
    sub_digest: str
    """The SHA-256 of `sub` in hexadecimal, for a verifier that limits the length of a subject."""
    aud: str
    iat: int
    nbf: int
    exp: int
    jti: str
    workload: Workload
