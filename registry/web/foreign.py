"""Declares routes of other people's protocols, whose errors are not problem documents."""

from collections.abc import Mapping
from typing import Any

from registry.web.responses import JSON


def with_errors(declared: dict[str, Any], schema: Mapping[str, Any], statuses: Mapping[int, str]) -> dict[str, Any]:
    """What `operation` gave, with errors of this schema, and with these further statuses and their meanings."""
    content = {"content": {JSON: {"schema": schema}}}
    responses = declared["responses"] | {status: {"description": meaning} for status, meaning in statuses.items()}
    return declared | {
        "responses": {status: each | content if status >= 400 else each for status, each in responses.items()}
    }
