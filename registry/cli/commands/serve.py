"""`cluster-registry serve`."""

from pathlib import Path
from typing import Annotated

import typer

from registry.cli.server_options import DatabaseUrl, DatabaseUrlFile, DataDir, SealingKeyFile, given, server_option


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    context: typer.Context,
    data_dir: DataDir,
    listen: Annotated[str | None, server_option("listen", "HOST:PORT. Default: 127.0.0.1:8443.")] = None,
    public_url: Annotated[
        str | None, server_option("public-url", "Where agents reach it. Default: https://<listen>.")
    ] = None,
    database_url: DatabaseUrl = None,
    database_url_file: DatabaseUrlFile = None,
    sealing_key_file: SealingKeyFile = None,
    lease_seconds: Annotated[
        float | None, server_option("lease-seconds", "Silence that makes a member Unreachable. Default: 40.")
    ] = None,
    workers: Annotated[int | None, server_option("workers", "Serving processes. Default: 1.")] = None,
    plain_http: Annotated[bool, server_option("plain-http", "Serve HTTP, behind a proxy that ends TLS.")] = False,
    trusted_proxies: Annotated[
        str | None, server_option("trusted-proxies", "With --plain-http, whose X-Forwarded-For to believe.")
    ] = None,
    tls_cert_file: Annotated[
        Path | None, server_option("tls-cert-file", "Your own certificate chain, reloaded when it changes.")
    ] = None,
    tls_key_file: Annotated[Path | None, server_option("tls-key-file", "Its key.")] = None,
    tls_name: Annotated[
        list[str] | None, server_option("tls-name", "One more host for the registry's own certificate.")
    ] = None,
    trust_ca_file: Annotated[
        Path | None, server_option("trust-ca-file", "The CA of your certificate or proxy, for agents to trust.")
    ] = None,
    trust_system_roots: Annotated[
        bool, server_option("trust-system-roots", "Tell agents to trust public CAs too.")
    ] = False,
    reportable_label: Annotated[
        list[str] | None, server_option("reportable-label", "A label that members may set. Default: region and zone.")
    ] = None,
    log_retention_seconds: Annotated[
        float | None, server_option("log-retention-seconds", "How far back a watch can resume. Default: 3600.")
    ] = None,
    audit_retention_days: Annotated[float | None, server_option("audit-retention-days", "Default: 365.")] = None,
    oidc_issuer: Annotated[
        str | None, server_option("oidc-issuer", "Accept tokens from this OpenID Connect issuer.")
    ] = None,
    oidc_audience: Annotated[str | None, server_option("oidc-audience", "The audience that they must name.")] = None,
    oidc_roles_file: Annotated[Path | None, server_option("oidc-roles-file", "YAML that maps groups to roles.")] = None,
    oidc_username_claim: Annotated[str | None, server_option("oidc-username-claim", "Default: sub.")] = None,
    oidc_groups_claim: Annotated[str | None, server_option("oidc-groups-claim", "Default: groups.")] = None,
    oidc_ca_file: Annotated[
        Path | None, server_option("oidc-ca-file", "The issuer's CA. Default: the system's.")
    ] = None,
) -> None:
    """Run the registry. It migrates its database and makes its CA and admin token by itself."""
    from registry.server import process
    from registry.server.settings import Settings

    process.serve(Settings.model_validate(given(context)))
