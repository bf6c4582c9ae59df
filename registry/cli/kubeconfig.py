"""A connection to the registry, written as a kubeconfig."""

from base64 import b64encode
from dataclasses import replace
from pathlib import Path
from typing import Any

from registry.cli.connection import Connection
from registry.cli.files import STDIN, read_certificates
from registry.client.errors import RegistryUnreachable
from registry.client.transport import check_url
from registry.schema.errors import Invalid
from registry.schema.gateway import proxy_path

CONTEXT = "cluster-registry"


def kubeconfig_of(
    connection: Connection, *, embed_token: bool = True, namespace: str | None = None, member: str | None = None
) -> dict[str, Any]:
    """For the registry's own Kubernetes API, or for a member's through the gateway. Several can be merged."""
    check_url(connection.url)
    cluster = {"server": connection.url.rstrip("/") + (proxy_path(member) if member else "")}
    if connection.url.startswith("https:") and (ca_file := _ca_file_in_use(connection)):
        cluster["certificate-authority-data"] = b64encode(read_certificates(ca_file).encode()).decode()
    name = f"{CONTEXT}:{member}" if member else CONTEXT
    context = {"cluster": name, "user": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": _credential(connection, embed_token)}],
        "contexts": [{"name": name, "context": context}],
    }


def with_token_read(connection: Connection) -> Connection:
    """Standard input can be read only once."""
    return replace(connection, token=connection.read_token()) if connection.token == STDIN else connection


def _credential(connection: Connection, embed_token: bool) -> dict[str, str]:
    if embed_token:
        return {"token": connection.read_token()}
    if not isinstance(connection.token, Path):
        raise Invalid("--no-embed-token needs the token in a file; give --token-file")
    return {"tokenFile": str(connection.token.expanduser().absolute())}


def _ca_file_in_use(connection: Connection) -> Path | None:
    """A kubeconfig trusts either its own CA or the system's, and a data directory allows both. Try the former."""
    if connection.ca_file and connection.system_roots:
        try:
            with replace(connection, system_roots=False).client() as client:
                client.get_openid_configuration()
        except RegistryUnreachable as error:
            if "CERTIFICATE_VERIFY_FAILED" in error.detail:
                return None
    return connection.ca_file
