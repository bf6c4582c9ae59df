"""`python -m registry.web.write_spec` writes openapi/openapi.json and schemas/documents.json."""

import json
from pathlib import Path

from registry.schema.json_schema import render_schema
from registry.web.app import spec_document


def render_spec() -> str:
    return json.dumps(json.loads(spec_document()), indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    Path("openapi/openapi.json").write_text(render_spec())
    Path("schemas/documents.json").write_text(render_schema())
