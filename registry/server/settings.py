"""The settings of `serve`, each declared once.

A field gives the flag, its environment variable, its default and its help (see `cli/server_options.py`). It also needs
a row in docs/operations.md, which a test checks. `--help` loads this module, so it must import nothing heavy.
"""

import re
import socket
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from registry.identity.oidc_options import is_safe_to_fetch
from registry.schema.base import quote
from registry.schema.names import REGION_LABEL, RESERVED_PREFIX, ZONE_LABEL, LabelKey

_EVERY_ADDRESS = ("0.0.0.0", "::")


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


class Storage(BaseModel):
    """Where a registry stores its data. Commands that work on that data without the server need only this."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, alias_generator=flag_of, validate_by_name=True, loc_by_alias=True
    )

    data_dir: Path = Field(description="Holds admin.token, ca.crt and, by default, the database and key.")
    database_url: SecretStr | None = Field(
        default=None, description="postgresql://... Default: SQLite in the data directory."
    )
    database_url_file: Path | None = Field(default=None, description="The same from a file, if it has a password.")
    sealing_key_file: Path | None = Field(
        default=None, description="Seals secrets in the database. Default: DIR/sealing.key."
    )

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
    def uses_sqlite(self) -> bool:
        return not (self.database_url or self.database_url_file)

    @property
    def sqlite_file(self) -> Path:
        return self.data_dir.absolute() / "registry.db"

    @property
    def sealing_key(self) -> Path:
        return self.sealing_key_file or self.data_dir / "sealing.key"


class Settings(Storage):
    listen: str = Field(default="127.0.0.1:8443", description="HOST:PORT.")
    public_url: str | None = Field(default=None, description="Where agents reach it. Default: https://<listen>.")
    lease_seconds: float = Field(default=40, ge=1, le=86400, description="Silence that makes a member Unreachable.")
    workers: int = Field(default=1, ge=1, le=256, description="Serving processes.")
    peer_listen: str | None = Field(
        default=None, description="HOST:PORT where other processes reach this one's gateway tunnels. Default: any port."
    )
    plain_http: bool = Field(default=False, description="Serve HTTP, behind a proxy that terminates TLS.")
    trusted_proxies: str = Field(
        default="127.0.0.1", description="With --plain-http, whose X-Forwarded-For to believe."
    )
    tls_cert_file: Path | None = Field(
        default=None, description="Your own certificate chain, reloaded when it changes."
    )
    tls_key_file: Path | None = Field(default=None, description="Its key.")
    tls_name: list[str] = Field(default=[], description="One more host for the registry's own certificate.")
    trust_ca_file: Path | None = Field(
        default=None, description="The CA of your certificate or proxy, for agents to trust."
    )
    trust_system_roots: bool = Field(default=False, description="Tell agents to trust public CAs too.")
    reportable_label: list[LabelKey] = Field(
        default=[REGION_LABEL, ZONE_LABEL], description="A label that members may set. Default: region and zone."
    )
    log_retention_seconds: float = Field(default=3600, ge=1, description="How far back a watch can resume.")
    log_retention_mib: float = Field(default=1024, gt=0, lt=2**30, description="The most that the change log holds.")
    audit_retention_days: float = Field(default=365, gt=0, description="How long the audit trail is kept.")
    event_retention_days: float = Field(default=30, gt=0, description="How long events are kept.")
    metrics_max_objects: int = Field(default=1000, ge=0, description="How many of each kind /metrics names.")
    backup_dir: Path | None = Field(default=None, description="Write backups here on a schedule. Default: none.")
    backup_interval_seconds: float = Field(default=21600, ge=1, le=366 * 86400, description="Between those backups.")
    backup_keep: int = Field(default=28, ge=1, description="How many of those backups to keep.")
    oidc_issuer: str | None = Field(default=None, description="Accept tokens from this OpenID Connect issuer.")
    oidc_audience: str | None = Field(default=None, description="The audience that they must name: the client id.")
    oidc_roles_file: Path | None = Field(default=None, description="YAML that gives roles to groups and users.")
    oidc_username_claim: str = Field(default="sub", description="The claim that names the user.")
    oidc_groups_claim: str = Field(default="groups", description="The claim that lists the user's groups.")
    oidc_ca_file: Path | None = Field(default=None, description="The issuer's CA. Default: the system's.")
    oidc_client_secret_file: Path | None = Field(
        default=None, description="For signing in to the console, if the issuer gave the client a secret."
    )
    oidc_scope: list[str] = Field(
        default=[], description="A scope that the console asks for. Default: profile, email and groups, if offered."
    )
    workload_audience: list[str] = Field(
        default=[], description="An audience that workloads may ask for; a last * stands for any text. Default: all."
    )

    @field_validator("workload_audience")
    @classmethod
    def _check_audiences(cls, audiences: list[str]) -> list[str]:
        for audience in audiences:
            if not audience or "*" in audience[:-1] or "," in audience:
                raise ValueError(f"{quote(audience)} is not one audience, or the start of one followed by *")
        return audiences

    @field_validator("listen")
    @classmethod
    def _check_listen(cls, listen: str) -> str:
        host, _, port = listen.rpartition(":")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise ValueError(f"{quote(listen)} is not HOST:PORT, such as 127.0.0.1:8443")
        return f"{host or '0.0.0.0'}:{port}"

    @field_validator("peer_listen")
    @classmethod
    def _check_peer_listen(cls, listen: str | None) -> str | None:
        host, _, port = (listen or ":0").rpartition(":")
        if not (port.isascii() and port.isdigit() and int(port) < 65536) or host.strip("[]") in _EVERY_ADDRESS:
            raise ValueError(f"{quote(listen or '')} is not :PORT or one HOST:PORT, such as 10.0.0.5:8444")
        return listen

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
        if (self.oidc_client_secret_file or self.oidc_scope) and not self.oidc_issuer:
            raise ValueError("--oidc-client-secret-file and --oidc-scope need --oidc-issuer")
        if self.oidc_issuer and self.oidc_issuer.rstrip("/") == self.url:
            raise ValueError("--oidc-issuer cannot be this registry: its identity tokens are not access tokens")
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
    def peer_address(self) -> tuple[str, int]:
        """With SQLite every process is on this machine. In a pod, the host's name resolves to the pod's address."""
        host, _, port = (self.peer_listen or ":0").rpartition(":")
        if self.uses_sqlite:
            default = "127.0.0.1"
        else:
            default = socket.gethostname() if self.host in _EVERY_ADDRESS else self.host
        return host.strip("[]") or default, int(port)

    @property
    def url(self) -> str:
        return (self.public_url or f"{'http' if self.plain_http else 'https'}://{self.listen}").rstrip("/")

    @property
    def certificate_hosts(self) -> list[str]:
        hosts = [urlsplit(self.url).hostname or "", self.host, *self.tls_name, "localhost", "127.0.0.1", "::1"]
        return list(dict.fromkeys(hosts))
