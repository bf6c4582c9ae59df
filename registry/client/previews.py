"""Previews, as calls. Each is also a method of both clients."""

from typing import Any

from registry.client.call import Call, write
from registry.schema.previews import DRY_RUN, Preview, SimulationRequest
from registry.schema.selectors import LabelSelector


def dry_run(call: Call[Any]) -> Call[Preview]:
    """What would follow from a put, patch or delete of a cluster, a placement or a work, or an approval or revocation.

    Any other write is refused with a 422, as is each of these by a 0.1.0 registry. None is ever carried out.
    """
    params = {**call.params, DRY_RUN: True}
    return Call(call.method, call.path, Preview.model_validate_json, params, call.body, call.etag)


def simulate_loss(
    lose: LabelSelector, *, clusters: list[str] | None = None, min_revision: int | None = None
) -> Call[Preview]:
    """What would follow if the clusters that match were gone. `clusters` narrows them to these names."""
    request = SimulationRequest(lose=lose, clusters=clusters)
    return write("POST", "/v1/placements:simulate", Preview, request).where(min_revision=min_revision)
