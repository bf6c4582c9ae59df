"""Turns `serve`'s settings into the options of the core, reading the files that they name."""

import json
from pathlib import Path

from registry.core import CoreOptions
from registry.identity.certificates import split_certificates
from registry.identity.oidc_options import OidcOptions, RoleBinding, RoleMap
from registry.schema.documents import load_yaml
from registry.schema.errors import Invalid
from registry.schema.limits import MIB
from registry.server.settings import Settings
from registry.web.requests import validate


def core_options(settings: Settings) -> CoreOptions:
    external_certificate = bool(settings.plain_http or settings.tls_cert_file)
    return CoreOptions(
        public_url=settings.url,
        lease_seconds=settings.lease_seconds,
        reportable_labels=settings.reportable_label,
        log_seconds=settings.log_retention_seconds,
        log_bytes=int(settings.log_retention_mib * MIB),
        audit_seconds=settings.audit_retention_days * 86400,
        event_seconds=settings.event_retention_days * 86400,
        metrics_max_objects=settings.metrics_max_objects,
        external_certificates=_certificates(settings.trust_ca_file or settings.tls_cert_file),
        system_roots=settings.trust_system_roots or (external_certificate and not settings.trust_ca_file),
        oidc=_oidc_options(settings),
        peer_listen=settings.peer_address,
        workload_audiences=settings.workload_audience,
    )


class OptionFiles:
    """Notices when a file that `core_options` reads has changed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._contents = self._read()

    def changed_options(self) -> CoreOptions | None:
        """Raises while a file is missing or invalid, so that the last good options stay in use."""
        if (contents := self._read()) == self._contents:
            return None
        options, self._contents = core_options(self._settings), contents
        return options

    def _read(self) -> list[bytes]:
        given = self._settings
        paths = (
            given.trust_ca_file or given.tls_cert_file,
            given.oidc_roles_file,
            given.oidc_ca_file,
            given.oidc_client_secret_file,
        )
        return [path.read_bytes() for path in paths if path]


def _oidc_options(settings: Settings) -> OidcOptions | None:
    if not (settings.oidc_issuer and settings.oidc_audience and settings.oidc_roles_file):
        return None
    return OidcOptions(
        issuer=settings.oidc_issuer,
        audience=settings.oidc_audience,
        roles=_roles(settings.oidc_roles_file),
        username_claim=settings.oidc_username_claim,
        groups_claim=settings.oidc_groups_claim,
        certificates="".join(_certificates(settings.oidc_ca_file)) or None,
        client_secret=_secret(settings.oidc_client_secret_file) if settings.oidc_client_secret_file else "",
        scopes=[scope for given in settings.oidc_scope for scope in given.replace(",", " ").split()],
    )


def _secret(path: Path) -> str:
    content = path.read_bytes()
    secret = content.decode(json.detect_encoding(content), errors="replace").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise Invalid(f"{path} must hold the client secret, on one line, and nothing else")
    return secret


def _roles(path: Path) -> list[RoleBinding]:
    try:
        return validate(RoleMap, load_yaml(path.read_bytes())).roles
    except Invalid as refusal:
        raise Invalid(f"{path}: {refusal.detail}") from None


def _certificates(path: Path | None) -> list[str]:
    try:
        return split_certificates(path.read_bytes()) if path else []
    except ValueError:
        raise Invalid(f"{path} holds no PEM certificate") from None
