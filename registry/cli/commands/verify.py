"""`verify`: check an identity token, or a member's last report. Any failure is a non-zero exit."""

from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.federation import warn_of_federation_problems
from registry.cli.files import prefix_errors, read_mapping, read_token
from registry.cli.options import complete_cluster
from registry.cli.output import Format, Output, print_fields, show
from registry.client.clients import Client
from registry.schema.base import timestamp
from registry.schema.identity import IdentityDocument, KeySet
from registry.schema.workload_identity import WorkloadDocument


def register(app: typer.Typer) -> None:
    app.command()(verify)


@with_connection_flags
def verify(
    flags: dict[str, Any],
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Holds the identity token; - is stdin.")] = None,
    audience: Annotated[str | None, typer.Option(help="Who the token must be for.")] = None,
    issuer: Annotated[str | None, typer.Option(help="Who it must be from; by default, the registry asked.")] = None,
    jwks: Annotated[Path | None, typer.Option(metavar="FILE", help="Check offline, with these keys.")] = None,
    workload: Annotated[bool, typer.Option("--workload", help="It must be a workload's, not a cluster's.")] = False,
    report: Annotated[
        str | None,
        typer.Option(metavar="CLUSTER", help="Check this member's last report.", autocompletion=complete_cluster),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Check an identity token, or a member's last report."""
    from registry.client.verification import verify_identity, verify_workload  # Loads the cryptography.

    if report is not None and not (file or audience or issuer or jwks or workload):
        with Connection.resolve(flags).client() as client:
            _verify_report(client, report, output)
        return
    if file is None or audience is None or report is not None:
        raise typer.BadParameter("give either FILE and --audience, or only --report CLUSTER")
    if jwks is None:
        with Connection.resolve(flags).client() as client:
            issuer = issuer or client.get_openid_configuration().issuer
            keys = client.get_jwks()
    elif issuer is None:
        raise typer.BadParameter("--jwks needs --issuer")
    else:
        key_set = read_mapping(jwks)
        with prefix_errors(jwks):
            keys = KeySet.model_validate(key_set)
    token = read_token(file)
    document = (verify_workload if workload else verify_identity)(token, issuer, audience, keys)
    warn_of_federation_problems(token)
    show(document, output, lambda: _print_identity(document))


def _print_identity(document: IdentityDocument | WorkloadDocument) -> None:
    validity = {"Issuer": document.iss, "Audience": document.aud, "Expires": timestamp(document.exp)}
    if isinstance(document, WorkloadDocument):
        workload = document.workload
        print_fields({"Verified": document.sub, "Cluster": workload.cluster, "Pod": workload.pod, **validity})
        return
    print_fields(
        {
            "Verified": document.sub,
            "Name": document.name,
            **validity,
            "Key": document.key_thumbprint,
            "Admin's labels": document.labels,
            "Its own claims": document.claims,
        }
    )


def _verify_report(client: Client, name: str, output: Format) -> None:
    cluster = client.get_cluster(name)
    report = client.verify_report(cluster)
    fields = {
        "Verified": f"report {report.sequence} of epoch {report.epoch}",
        "Name": cluster.name,
        "Id": report.id,
        "Key": cluster.key_thumbprint,
        "Its own claims": report.state.claims,
    }
    show(report, output, lambda: print_fields(fields))
