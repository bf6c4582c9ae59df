"""The JSON Schema of the documents, for editors."""

import json
from typing import Any

from pydantic.json_schema import models_json_schema

from registry.schema.base import Input
from registry.schema.fleet_documents import SPEC_MODELS, Document

_PATH = {"type": "string", "description": "A path, relative to this file."}


def render_schema() -> str:
    """Draft 7, which more editors know than any later one."""
    models: list[type[Input]] = [Document, *SPEC_MODELS.values()]
    _, schema = models_json_schema([(each, "validation") for each in models], ref_template="#/definitions/{model}")
    definitions = schema["$defs"]
    work, pool = (definitions[SPEC_MODELS[kind].__name__]["properties"] for kind in ("Work", "JobPool"))
    work["manifests"]["items"] = {"anyOf": [work["manifests"]["items"], _PATH]}
    work["manifests"] = {"anyOf": [work["manifests"], _PATH]}
    pool["template"] = {"anyOf": [pool["template"], _PATH]}
    whole = definitions.pop(Document.__name__) | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A document of cluster-registry",
        "allOf": [_spec_of_kind(kind, model.__name__) for kind, model in SPEC_MODELS.items()],
        "definitions": definitions,
    }
    return json.dumps(whole, indent=1, sort_keys=True) + "\n"


def _spec_of_kind(kind: str, model: str) -> dict[str, Any]:
    return {
        "if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]},
        "then": {"properties": {"spec": {"$ref": f"#/definitions/{model}"}}},
    }
