"""`get`: one kind of Kubernetes object from many members, in one table."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.object_filters import images_of, is_failing, runs_image
from registry.cli.options import AllNamespaces, Namespace, complete_cluster, duration_option
from registry.cli.output import Format, Table, dump
from registry.cli.terminal import note
from registry.client.clients import Client
from registry.schema.base import printable
from registry.schema.clusters import Cluster
from registry.schema.errors import Invalid, NotFound
from registry.schema.names import is_dns_label

if TYPE_CHECKING:
    from registry.cli.member_reads import Answer, Row

SOME_DID_NOT_ANSWER = 3


class GetFormat(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


def register(app: typer.Typer) -> None:
    app.command()(connected(get))


def get(
    client: Client,
    resource: Annotated[str, typer.Argument(metavar="TYPE", help="As kubectl takes it: pods, deploy, jobs.batch.")],
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    clusters: Annotated[
        str | None, typer.Option(metavar="SELECTOR", help="The members' labels. Default: every member.")
    ] = None,
    cluster: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this one. Repeatable.", autocompletion=complete_cluster),
    ] = None,
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Annotated[str | None, typer.Option("--selector", "-l", help="The objects' labels.")] = None,
    field_selector: Annotated[str | None, typer.Option(help="Such as spec.nodeName=a.")] = None,
    image: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only pods or workloads with this in an image's name or digest.")
    ] = None,
    failing: Annotated[bool, typer.Option("--failing", help="Only pods that are neither ready nor completed.")] = False,
    timeout: Annotated[int, duration_option("How long to wait for each member.")] = 30,
    output: Annotated[
        GetFormat, typer.Option("--output", "-o", envvar="CLUSTER_REGISTRY_OUTPUT", help="How to print.")
    ] = GetFormat.TABLE,
) -> None:
    """List Kubernetes objects on many members, through the gateway.

    Members that do not answer are named on stderr, and make the exit code 3, or 1 if none answered.
    """
    from registry.cli.member_reads import Query, ask_all  # With asyncio, which is slow to import.

    if "/" in resource and not name:
        resource, _, name = resource.partition("/")
    if not resource.partition(".")[0] or "," in resource or resource == "all":
        raise Invalid("give one type, such as pods or jobs.batch")
    if image == "":  # As from a variable that is not set. Every pod would be said to run it.
        raise Invalid("--image is empty")
    if failing and resource.lower() not in ("pods", "pod", "po"):
        raise Invalid("--failing is only for pods")
    if not (all_namespaces or is_dns_label(namespace)):
        raise Invalid("--namespace is not the name of a namespace")

    def keeps(manifest: dict[str, Any]) -> bool:
        return (not failing or is_failing(manifest)) and (not image or runs_image(manifest, image))

    fields = ",".join(filter(None, [field_selector, name and f"metadata.name={name}"]))
    query = Query(
        resource=resource,
        namespace=None if all_namespaces else namespace,
        params={"labelSelector": selector, "fieldSelector": fields or None},
        as_table=output in (GetFormat.TABLE, GetFormat.WIDE),
        keeps=keeps if failing or image else None,
    )
    answers = ask_all(client.to_async(), _chosen(client, clusters, cluster), query, timeout)
    failures = {answer.cluster: answer.failure for answer in answers if answer.failure is not None}
    rows = [row for answer in answers for row in answer.rows]
    if not query.as_table:
        items = [{"cluster": row.cluster, "object": row.object} for row in rows]
        dump({"items": items, "unanswered": failures}, Format(output))
    elif rows:
        Table(_columns(answers, all_namespaces, output is GetFormat.WIDE, bool(image))).print(rows)
    elif len(failures) < len(answers):
        note(f"No {resource} found.")
    if failures:
        _name_failures(failures)
        raise typer.Exit(SOME_DID_NOT_ANSWER if len(failures) < len(answers) else 1)


def _chosen(client: Client, selector: str | None, names: list[str] | None) -> list[Cluster]:
    members = client.list_clusters(label_selector=selector, membership="Member").items
    if missing := set(names or ()) - {member.name for member in members}:
        raise NotFound(f"no {'matching ' if selector else ''}member is called {', '.join(sorted(missing))}")
    if not members:
        raise NotFound("no member matches --clusters" if selector else "there are no members")
    return [member for member in members if not names or member.name in names]


def _columns(answers: list[Answer], namespaces: bool, wide: bool, images: bool) -> dict[str, Callable[[Row], object]]:
    """Every member's columns, since releases and CRDs differ. None can replace the column that names the member."""

    def cell(name: str) -> Callable[[Row], object]:
        return lambda row: str(value) if isinstance(value := row.cells.get(name), bool) else value

    def namespace_of(row: Row) -> object:
        return metadata.get("namespace") if isinstance(metadata := row.object.get("metadata"), dict) else None

    columns: dict[str, Callable[[Row], object]] = {"CLUSTER": lambda row: row.cluster}
    if namespaces and any(namespace_of(row) for answer in answers for row in answer.rows):
        columns["NAMESPACE"] = namespace_of
    for column in (column for answer in answers for column in answer.columns if wide or not column.priority):
        heading = printable(column.name.upper())
        columns.setdefault("OBJECT'S CLUSTER" if heading == "CLUSTER" else heading, cell(column.name.upper()))
    if images:
        columns["IMAGES"] = lambda row: images_of(row.object)
    return columns


def _name_failures(failures: dict[str, str]) -> None:
    by_cause: dict[str, list[str]] = {}
    for cluster, cause in failures.items():
        by_cause.setdefault(cause, []).append(cluster)
    for cause, names in by_cause.items():
        note(f"no answer from {', '.join(names)}: {cause}")
