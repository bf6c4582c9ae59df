"""Turns what `list` and `describe` print as YAML or JSON back into what can be sent."""

from typing import Any

from registry.schema.clusters import ADMIN_FIELDS, Cluster, ClusterSpec
from registry.schema.errors import Invalid
from registry.schema.taints import REGISTRY_TAINTS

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
    metadata = {field: printed[field] for field in ("name", "namespace") if field in printed}
    spec = printed.get("spec")
    match printed:
        case {"membership": _}:
            kind, spec = "Cluster", cluster_spec(Cluster.model_validate(printed))
        case {"description": _}:
            kind, spec = (
                "ClusterSet",
                {field: printed[field] for field in ("description", "labels") if field in printed},
            )
        case {"uid": _, "spec": _}:
            kind = "JobPool"
        case {"generation": _, "spec": _}:
            kind = "Work"
        case {"name": _, "spec": _}:
            kind = "Placement"
        case {"namespace": namespace, "spec": _}:
            kind, metadata = "Quota", {"name": namespace, "namespace": namespace}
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


def choose(items: list[Any], name: str, namespace: str | None) -> Any:
    """The only item, or of several printed objects or documents the one with this name."""
    if len(items) == 1:
        return items[0]
    if not (items and all(is_printed(each) or is_document(each) for each in items)):
        raise Invalid(f"expected one document, found {len(items)}")
    named = [each for each in items if _metadata(each).get("name") == name]
    if len(named) > 1:
        named = [each for each in named if _metadata(each).get("namespace") == namespace]
    if len(named) != 1:
        raise Invalid(f"of its {len(items)} objects, {len(named)} are named {name}; `sync` writes them all")
    return named[0]


def spec_of(item: dict[str, Any], kind: str) -> dict[str, Any]:
    """The spec within a printed object or a document. Anything else is taken to be a spec itself."""
    document = to_document(item) if is_printed(item) else item
    if not is_document(document):
        return item
    if document.get("kind") != kind:
        raise Invalid(f"expected a {kind}, found a {document.get('kind')}")
    if not isinstance(spec := document.get("spec"), dict):
        raise Invalid("spec: expected a mapping of fields")
    return spec


def _metadata(item: dict[str, Any]) -> dict[str, Any]:
    return item["metadata"] if isinstance(item.get("metadata"), dict) else item
