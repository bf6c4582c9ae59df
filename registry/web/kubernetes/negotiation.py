"""Content negotiation by `Accept`: whole objects, their metadata alone, or a Table for kubectl."""

from datetime import datetime
from typing import Any

from registry.schema.multicluster import Object
from registry.web.context import RequestContext
from registry.web.kubernetes.options import GetOptions
from registry.web.kubernetes.source import Source

_META = "meta.k8s.io"
_META_VERSIONS = ("v1", "v1beta1")
_AGE_UNITS = (("y", 365 * 86400), ("d", 86400), ("h", 3600), ("m", 60))


class Whole:
    items_field = "items"

    def __init__(self, api_version: str, kind: str) -> None:
        self._type = {"apiVersion": api_version, "kind": kind}

    def list_head(self) -> Object:
        return self._type | {"kind": f"{self._type['kind']}List"}

    def item(self, document: Object) -> Object:
        return document

    def single(self, document: Object) -> Object:
        return self.item(document)

    def bookmark(self, metadata: Object) -> Object:
        return self._type | {"metadata": metadata}


class MetadataOnly(Whole):
    def __init__(self, api_version: str) -> None:
        super().__init__(api_version, "PartialObjectMetadata")

    def item(self, document: Object) -> Object:
        return self._type | {"metadata": document["metadata"]}


class Table(Whole):
    items_field = "rows"

    def __init__(self, api_version: str, context: RequestContext, source: Source[Any], options: GetOptions) -> None:
        super().__init__(api_version, "Table")
        self._clock = context.core.fleet.clock
        self._columns = source.columns
        forms = {"Metadata": MetadataOnly(api_version), "Object": Whole(source.api_version, source.kind)}
        self._carried = forms.get(options.include_object)

    def list_head(self) -> Object:
        definitions = [
            _definition("Name", "Unique in its namespace.") | {"format": "name"},
            *(_definition(each.name, each.description, each.wide_only) for each in self._columns),
            _definition("Age", "The time since it was created."),
        ]
        return self._type | {"columnDefinitions": definitions}

    def item(self, document: Object) -> Object:
        metadata = document["metadata"]
        cells = [metadata["name"], *(column.cell(document) for column in self._columns), self._age(metadata)]
        return {"cells": cells, "object": self._carried and self._carried.item(document)}

    def single(self, document: Object) -> Object:
        metadata = {"resourceVersion": document["metadata"].get("resourceVersion")}
        return self.list_head() | {"metadata": metadata, "rows": [self.item(document)]}

    def _age(self, metadata: Object) -> str:
        if "creationTimestamp" not in metadata:
            return "<unknown>"
        seconds = max(0, int(self._clock.now() - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()))
        return next((f"{seconds // size}{unit}" for unit, size in _AGE_UNITS if seconds >= 2 * size), f"{seconds}s")


def _definition(name: str, description: str, wide_only: bool = False) -> Object:
    return {"name": name, "type": "string", "format": "", "description": description, "priority": int(wide_only)}


def form_for(context: RequestContext, source: Source[Any], options: GetOptions) -> Whole:
    """The first JSON format in `Accept` that is supported. Go clients can read JSON whatever they asked for."""
    for offer in context.request.headers.get("accept", "").replace(" ", "").split(","):
        media_type, *rest = offer.split(";")
        given = dict(parameter.partition("=")[::2] for parameter in rest)
        if media_type != "application/json":
            continue
        if "as" not in given:
            break
        if given.get("g") == _META and given.get("v") in _META_VERSIONS:
            if given["as"] == "Table":
                return Table(f"{_META}/{given['v']}", context, source, options)
            if given["as"] in ("PartialObjectMetadata", "PartialObjectMetadataList"):
                return MetadataOnly(f"{_META}/{given['v']}")
    return Whole(source.api_version, source.kind)
