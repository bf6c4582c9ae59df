"""`mirror`: keep ClusterProfiles, PlacementDecisions and Secrets for the gateway in a cluster."""

from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.files import prefix_errors
from registry.cli.kubeconfig import kubeconfig_of, with_token_read
from registry.cli.syntax import parse_duration
from registry.client.errors import RegistryError
from registry.schema.access import MAX_GATEWAY_TOKEN_SECONDS, MIN_GATEWAY_TOKEN_SECONDS
from registry.schema.errors import Invalid
from registry.schema.names import check_dns_label


def register(app: typer.Typer) -> None:
    app.command()(mirror)


def _flag(name: str, metavar: str | None, meaning: str) -> Any:
    variable = "CLUSTER_REGISTRY_MIRROR_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", metavar=metavar, help=meaning, envvar=variable)


@with_connection_flags
def mirror(
    flags: dict[str, Any],
    kubeconfig: Annotated[
        Path | None,
        _flag("kubeconfig", "FILE", "The cluster to write to. Default: $KUBECONFIG, the pod's own, ~/.kube."),
    ] = None,
    kube_context: Annotated[str | None, _flag("kube-context", "NAME", "A context of that kubeconfig.")] = None,
    name: Annotated[
        str | None, _flag("name", "NAME", "Marks what this mirror owns. Default: a hash of the registry's URL.")
    ] = None,
    profile_namespace: Annotated[
        str | None, _flag("profile-namespace", "NAME", "Put every profile here, not in its cluster set's namespace.")
    ] = None,
    argocd_secrets: Annotated[
        str | None, _flag("argocd-secrets", "NAMESPACE", "Keep an Argo CD cluster Secret here for each gateway.")
    ] = None,
    token_secrets: Annotated[
        str | None,
        _flag("token-secrets", "NAMESPACE", "Keep a Secret for the secretreader plugin here for each gateway."),
    ] = None,
    token_ttl: Annotated[
        str, _flag("token-ttl", "DURATION", "The life of the tokens in those Secrets, from 1m to 24h.")
    ] = "1h",
    secrets_only: Annotated[bool, _flag("secrets-only", None, "Copy no profile or decision.")] = False,
    once: Annotated[bool, _flag("once", None, "Make one pass and exit.")] = False,
) -> None:
    """Keep the ClusterProfiles and PlacementDecisions that this token sees in a cluster, until stopped."""
    # These load the Kubernetes client, which most commands do without.
    from registry.mirror.controller import Mirrored, run_mirror
    from registry.mirror.manifests import Copier
    from registry.mirror.secret_manifests import ArgoSecrets, TokenSecrets
    from registry.server.logs import configure_logging

    for flag, value in (
        ("--name", name),
        ("--profile-namespace", profile_namespace),
        ("--argocd-secrets", argocd_secrets),
        ("--token-secrets", token_secrets),
    ):
        if value is not None:
            with prefix_errors(flag):
                check_dns_label(value)
    with prefix_errors("--token-ttl"):
        token_seconds = parse_duration(token_ttl)
        if not MIN_GATEWAY_TOKEN_SECONDS <= token_seconds <= MAX_GATEWAY_TOKEN_SECONDS:
            raise ValueError("must be from 1m to 24h")
    if secrets_only and not (argocd_secrets or token_secrets):
        raise Invalid("--secrets-only needs --argocd-secrets or --token-secrets")
    connection = with_token_read(Connection.resolve(flags))
    _check_token(connection, tolerate_outage=not once)
    name = name or sha256(connection.url.rstrip("/").encode()).hexdigest()[:12]
    secrets = [
        kind(name, where) for kind, where in ((ArgoSecrets, argocd_secrets), (TokenSecrets, token_secrets)) if where
    ]
    mirrored = Mirrored(None if secrets_only else Copier(name, profile_namespace), secrets, token_seconds)
    configure_logging()
    run_mirror(lambda: kubeconfig_of(connection), kubeconfig, kube_context, mirrored, once=once)


def _check_token(connection: Connection, *, tolerate_outage: bool) -> None:
    """Fail at once on a wrong token. An unavailable registry is an error unless `tolerate_outage` is set."""
    try:
        with connection.client() as client:
            client.whoami()
    except RegistryError as error:
        if not (tolerate_outage and error.transient) or "CERTIFICATE_VERIFY_FAILED" in error.detail:
            raise
