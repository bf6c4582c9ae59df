"""Identity tokens, and the keys that sign them."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from registry.schema.base import Flag, Input, Model

IDENTITY_TYPE = "JWT"
ATTESTATION_AUDIENCE = "cluster-registry/attestation"
"""The audience of the identity token that the agent keeps in its cluster. Nothing may accept it as a credential."""

DEFAULT_IDENTITY_SECONDS = 600
MAX_IDENTITY_SECONDS = 3600

KeyPurpose = Literal["signing", "ca", "root"]
SigningAlgorithm = Literal["ES256", "RS256"]


class IdentityToken(Model):
    token: str
    expires_at: datetime


class IdentityDocument(Model):
    """The payload of a cluster's identity token."""

    iss: str
    sub: str
    """`cluster:<clusterSet>:<id>`"""
    aud: str
    iat: int
    nbf: int
    exp: int
    jti: str
    id: str
    name: str
    cluster_set: str
    key_thumbprint: str | None
    labels: dict[str, str]
    """Set by an admin."""
    claims: dict[str, str]
    """Self-reported by the member. Only the smallest are here, so that the token fits in a header."""
    omitted_claims: int


class OpenIdConfiguration(BaseModel):
    issuer: str
    jwks_uri: str
    response_types_supported: list[str] = Field(default=["id_token"])
    subject_types_supported: list[str] = Field(default=["public"])
    id_token_signing_alg_values_supported: list[str] = Field(default=["ES256"])
    claims_supported: list[str] = Field(default=["iss", "sub", "aud", "iat", "nbf", "exp", "jti", "name", "workload"])
    token_endpoint: str | None = None
    grant_types_supported: list[str] = Field(default=[])


class KeySet(Model):
    keys: list[dict[str, Any]]


class SignedReport(Model):
    """A member's last accepted report, as it signed it."""

    report: str
    public_key: dict[str, Any]
    """The member's key, as a JWK."""


class AuthorityKey(Model):
    id: str
    purpose: KeyPurpose
    state: Literal["Prepared", "Active", "Retired"]
    algorithm: SigningAlgorithm = "ES256"
    activates_at: datetime
    expires_at: datetime


class RotationRequest(Input):
    purpose: KeyPurpose
    immediately: Flag = False
    """Use the new key at once and withdraw the old, as after a leak. By default it is published first."""
    algorithm: SigningAlgorithm | None = None
    """Of this signing key and those after it. Default: as the last one's."""

    @model_validator(mode="after")
    def _only_signing_keys_have_a_choice(self) -> Self:
        if self.algorithm == "RS256" and self.purpose != "signing":
            raise ValueError("algorithm: only a signing key can be RS256")
        return self
