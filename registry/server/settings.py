"""What `serve` is told."""

import re
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from registry.core import CoreOptions
from registry.identity.certificates import split_certificates
from registry.identity.oidc import GroupRole, OidcOptions, RoleMap, is_safe_to_fetch
from registry.schema.base import quote
from registry.schema.documents import load_yaml
from registry.schema.errors import Invalid
from registry.schema.names import REGION_LABEL, RESERVED_PREFIX, ZONE_LABEL, LabelKey
from registry.web.requests import validate


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")


class Storage(BaseModel):
    """Where a registry keeps things. Enough for the commands that work on its data without the server."""

    model_config = ConfigDict(frozen=True, alias_generator=_flag, validate_by_name=True, loc_by_alias=True)

    data_dir: Path
    database_url: SecretStr | None = None
    database_url_file: Path | None = None
    sealing_key_file: Path | None = None

    @model_validator(mode="after")
    def _one_database(self) -> Self:
        if self.database_url and self.database_url_file:
            raise ValueError("give --database-url or --database-url-file, not both")
        return self

    @property
    def database(self) -> str:
        """The URL that was given. Without one, the database is `sqlite_file`."""
        if self.database_url_file:
            return self.database_url_file.read_text(encoding="utf-8-sig").strip()
        return self.database_url.get_secret_value() if self.database_url else ""

    @property
    def sqlite_file(self) -> Path:
        return self.data_dir.absolute() / "registry.db"

    @property
    def sealing_key(self) -> Path:
        return self.sealing_key_file or self.data_dir / "sealing.key"


class Settings(Storage):
    listen: str = "127.0.0.1:8443"
    public_url: str | None = None
    lease_seconds: float = Field(default=40, ge=1, le=86400)
    workers: int = Field(default=1, ge=1, le=256)
    plain_http: bool = False
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_name: list[str] = []
    trust_ca_file: Path | None = None
    trust_system_roots: bool = False
    trusted_proxies: str = "127.0.0.1"
    reportable_label: list[LabelKey] = [REGION_LABEL, ZONE_LABEL]
    log_retention_seconds: float = Field(default=3600, ge=1)
    audit_retention_days: float = Field(default=365, gt=0)
    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    oidc_roles_file: Path | None = None
    oidc_username_claim: str = "sub"
    oidc_groups_claim: str = "groups"
    oidc_ca_file: Path | None = None

    @field_validator("listen")
    @classmethod
    def _check_listen(cls, listen: str) -> str:
        host, _, port = listen.rpartition(":")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise ValueError(f"{quote(listen)} is not HOST:PORT, such as 127.0.0.1:8443")
        return f"{host or '0.0.0.0'}:{port}"

    @field_validator("public_url", "oidc_issuer")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "https://unset")
        if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[?#\s]|//[^/]*@", url or ""):
            raise ValueError("must be a plain URL such as https://registry.example.com")
        return url

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("--tls-cert-file and --tls-key-file go together")
        if self.plain_http and self.tls_cert_file:
            raise ValueError("give --plain-http or --tls-cert-file, not both")
        if len({bool(self.oidc_issuer), bool(self.oidc_audience), bool(self.oidc_roles_file)}) > 1:
            raise ValueError("--oidc-issuer, --oidc-audience and --oidc-roles-file go together")
        if self.oidc_issuer and self.oidc_issuer.rstrip("/") == self.url:
            raise ValueError("--oidc-issuer cannot be this registry: its identity documents are not access tokens")
        if self.oidc_issuer and not is_safe_to_fetch(self.oidc_issuer):
            raise ValueError("--oidc-issuer must be an https URL, unless it is on this machine")
        if any(key.startswith(RESERVED_PREFIX) for key in self.reportable_label):
            raise ValueError(f"--reportable-label: keys that start with {RESERVED_PREFIX} are reserved")
        return self

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    @property
    def url(self) -> str:
        return (self.public_url or f"{'http' if self.plain_http else 'https'}://{self.listen}").rstrip("/")

    @property
    def certificate_hosts(self) -> list[str]:
        hosts = [urlsplit(self.url).hostname or "", self.host, *self.tls_name, "localhost", "127.0.0.1", "::1"]
        return list(dict.fromkeys(hosts))

    def core_options(self) -> CoreOptions:
        """Reads the files that the settings name."""
        others_certificate = bool(self.plain_http or self.tls_cert_file)
        return CoreOptions(
            public_url=self.url,
            lease_seconds=self.lease_seconds,
            reportable_labels=self.reportable_label,
            log_seconds=self.log_retention_seconds,
            audit_seconds=self.audit_retention_days * 86400,
            outside_certificates=_certificates(self.trust_ca_file or self.tls_cert_file),
            system_roots=self.trust_system_roots or (others_certificate and not self.trust_ca_file),
            oidc=self._oidc_options(),
        )

    def _oidc_options(self) -> OidcOptions | None:
        if not (self.oidc_issuer and self.oidc_audience and self.oidc_roles_file):
            return None
        return OidcOptions(
            issuer=self.oidc_issuer,
            audience=self.oidc_audience,
            roles=_roles(self.oidc_roles_file),
            username_claim=self.oidc_username_claim,
            groups_claim=self.oidc_groups_claim,
            certificates="".join(_certificates(self.oidc_ca_file)) or None,
        )


def _roles(path: Path) -> list[GroupRole]:
    try:
        return validate(RoleMap, load_yaml(path.read_bytes())).roles
    except Invalid as refusal:
        raise Invalid(f"{path}: {refusal.detail}") from None


def _certificates(path: Path | None) -> list[str]:
    try:
        return split_certificates(path.read_bytes()) if path else []
    except ValueError:
        raise Invalid(f"{path} holds no PEM certificate") from None
