"""OpenAPI v3 for the served kinds, in the form that kube-apiserver gives it and `kubectl explain` reads."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from registry.mirror.definitions import definition_of
from registry.schema.multicluster import API_VERSIONS, Object
from registry.web.kubernetes.decisions import Decisions
from registry.web.kubernetes.discovery import SERVER_VERSION
from registry.web.kubernetes.namespaces import Namespaces
from registry.web.kubernetes.profiles import Profiles
from registry.web.kubernetes.source import Source

_KIND = "x-kubernetes-group-version-kind"

SOURCES_AT: dict[str, Sequence[type[Source[Any]]]] = {
    "api/v1": (Namespaces,),
    **{f"apis/{each}": (Profiles, Decisions) for each in API_VERSIONS},
}
INDEX = {"paths": {root: {"serverRelativeURL": f"/openapi/v3/{root}"} for root in SOURCES_AT}}


def _text(description: str) -> Object:
    return {"type": "string", "description": description}


def _fields(description: str, **properties: Object) -> Object:
    return {"type": "object", "description": description, "properties": properties}


def _map(description: str) -> Object:
    return {"type": "object", "description": description, "additionalProperties": {"type": "string"}}


_COMMON_FIELDS = {
    "apiVersion": _text("The API group and version that the object is shown in."),
    "kind": _text("The object's kind."),
    "metadata": _fields(
        "What identifies the object.",
        name=_text("Unique in its namespace."),
        namespace=_text("A profile's cluster set, or the namespace of a decision's placement."),
        labels=_map("What label selectors match."),
        annotations=_map("Text that selectors do not match."),
        uid=_text("Differs from that of any earlier object of the same name."),
        resourceVersion=_text("Changes with the object. A watch can start from it."),
        creationTimestamp=_text("When it was created.") | {"format": "date-time"},
    ),
}
_NAMESPACE = _fields(
    "A cluster set. It holds the ClusterProfiles of its members.",
    spec=_fields("Always empty."),
    status=_fields("The namespace's state.", phase=_text("Always Active.")),
)


@cache
def document_at(root: str) -> Object:
    group, _, version = root.partition("/")[2].rpartition("/")
    paths, schemas = {}, {}
    for source in SOURCES_AT[root]:
        kind = {"group": group, "version": version, "kind": source.kind}
        name = ".".join([*reversed((group or "core.api.k8s.io").split(".")), version, source.kind])
        schema = _schema_of(source, version)
        schemas[name] = schema | {"properties": _COMMON_FIELDS | schema["properties"], _KIND: [kind]}
        one = {"$ref": f"#/components/schemas/{name}"}
        many = _fields(f"A list of {source.plural}.", items={"type": "array", "items": one})
        within = "namespaces/{namespace}/" if source.namespaced else ""
        for path, reply in {
            source.plural: many,
            within + source.plural: many,
            f"{within}{source.plural}/{{name}}": one,
        }.items():
            paths[f"/{root}/{path}"] = _path_item(path, kind, reply)
    info = {"title": "cluster-registry", "version": SERVER_VERSION["gitVersion"]}
    return {"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _schema_of(source: type[Source[Any]], version: str) -> Any:
    if source is Namespaces:
        return _NAMESPACE
    versions = definition_of(source.plural)["spec"]["versions"]
    return next(each["schema"]["openAPIV3Schema"] for each in versions if each["name"] == version)


def _path_item(path: str, kind: Object, reply: Object) -> Object:
    parameters = [
        {"name": step[1:-1], "in": "path", "required": True, "schema": {"type": "string"}}
        for step in path.split("/")
        if step.startswith("{")
    ]
    responses = {"200": {"description": "OK", "content": {"application/json": {"schema": reply}}}}
    return {"parameters": parameters, "get": {"responses": responses, _KIND: kind}}
