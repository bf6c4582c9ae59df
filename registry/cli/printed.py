"""Turns what `list` and `describe` print as YAML or JSON back into what can be sent."""

from pathlib import Path
from typing import Any

from registry.cli.files import only_mapping, prefix_errors, read_documents, unlist
from registry.schema.clusters import ADMIN_FIELDS, Cluster, ClusterSpec
from registry.schema.errors import Invalid
from registry.schema.taints import REGISTRY_TAINTS
from registry.schema.work_manifests import dig

_DOCUMENT_GROUP = "cluster-registry/"


def is_document(item: Any) -> bool:
    """Whether it is one of the documents that `export` prints."""
    return isinstance(item, dict) and str(item.get("apiVersion")).startswith(_DOCUMENT_GROUP)


def is_printed(item: Any) -> bool:
    """Whether it is an object or a page as the API shows it."""
    return isinstance(item, dict) and "revision" in item and "kind" not in item


def unpage(item: Any) -> list[Any]:
    """The items of a printed list, or else the item itself."""
    if not (is_printed(item) and "items" in item):
        return [item]
    if not isinstance(item["items"], list):
        raise Invalid("items: must be a list")
    if item.get("continue"):
        raise Invalid("this is only one page of a list; `list -o yaml` prints all of it")
    return item["items"]


def to_document(printed: dict[str, Any]) -> dict[str, Any]:
    """A printed object does not say its kind, so that is told by the fields that only it has."""
    metadata: dict[str, Any] = {field: printed[field] for field in ("name", "namespace") if field in printed}
    spec = printed.get("spec")
    match printed:
        case {"membership": _}:
            kind, spec = "Cluster", cluster_spec(Cluster.model_validate(printed))
        case {"description": _}:
            kind = "ClusterSet"
            spec = {field: printed[field] for field in ("description", "labels") if field in printed}
        case {"values": values}:
            kind, spec = "Score", {"values": values, "ttlSeconds": printed.get("ttlSeconds")}
        case {"uid": _, "spec": _}:
            kind = "JobPool"
        case {"generation": _, "spec": _}:
            kind = "Work"
        case {"namespace": namespace, "spec": {"hard": _}}:
            kind, metadata = "Quota", {"name": namespace, "namespace": namespace}
        case {"spec": _}:
            kind = "Placement"
        case _:
            raise Invalid("this is no cluster set, cluster, quota, placement, work or job pool")
    if printed.get("rights") == "Team":
        metadata["rights"] = "Team"
    return {"apiVersion": f"{_DOCUMENT_GROUP}v1", "kind": kind, "metadata": metadata, "spec": spec}


def cluster_spec(cluster: Cluster) -> dict[str, Any]:
    """Only what an admin said. A self-reported label that was sent back would become a trusted one."""
    said = cluster.replace(
        labels={key: value for key, value in cluster.labels.items() if key not in cluster.reported_labels},
        taints=[taint for taint in cluster.taints if taint.key not in REGISTRY_TAINTS],
        source="Agent" if cluster.membership == "Pending" else cluster.source,
    )
    fields = {*ADMIN_FIELDS, "source", "id"} if said.source == "Agent" else set(ClusterSpec.model_fields)
    return said.model_dump(mode="json", include=fields)


def read_spec(path: Path, kind: str, name: str, namespace: str) -> dict[str, Any]:
    """A file's only mapping of fields, or the spec of this object in what `export`, `list` or `describe` printed."""
    documents = read_documents(path)
    with prefix_errors(path):
        items = [item for document in documents for listed in unlist(document) for item in unpage(listed)]
        if items and all(map(is_wrapped, items)):
            return dict(choose(items, kind, name, namespace)["spec"])
        return only_mapping(items)


def is_wrapped(item: Any) -> bool:
    return is_printed(item) or is_document(item)


def choose(items: list[Any], kind: str, name: str | None, namespace: str | None) -> dict[str, Any]:
    """As a document, the only object of this kind, or else the one of this name."""
    found = [each for each in (to_document(i) if is_printed(i) else i for i in items) if each.get("kind") == kind]
    if not found:
        raise Invalid(f"it holds no {kind}")
    total = len(found)
    for field, value in (("name", name), ("namespace", namespace)):
        if len(found) > 1:
            found = [each for each in found if dig(each, "metadata", field) == value]
    if len(found) != 1:
        raise Invalid(f"it holds {total} of the kind {kind}, and the name and namespace pick none of them")
    if not isinstance(found[0].get("spec"), dict):
        raise Invalid("spec: expected a mapping of fields")
    return found[0]
