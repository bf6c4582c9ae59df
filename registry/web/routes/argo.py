"""Argo CD's ApplicationSet plugin generator. Argo CD deletes what a reply omits, so a partial answer is an error."""

from typing import Annotated, Any

import orjson
from fastapi import Response
from pydantic import Field, PlainValidator

from registry.fleet.records import ClusterRecord
from registry.scheduling.expressions import evaluate_in_turns
from registry.schema.base import Count, Input, Model
from registry.schema.errors import Conflict, Forbidden, Refusal
from registry.schema.names import DnsLabel
from registry.schema.placement import PlacementAnswer, PlacementQuery
from registry.schema.taints import REGISTRY_TAINTS, Toleration
from registry.web.context import Context, RequestContext
from registry.web.guard import GuardedRoute, guarded_router
from registry.web.openapi.operations import operation, with_errors
from registry.web.pagination import json_array
from registry.web.responses import JSON, refusal_headers
from registry.web.streams import Stream

_OWN_TAINTS_TOLERATED = [Toleration(key=key, operator="Exists") for key in REGISTRY_TAINTS]
_ERROR_SCHEMA = {"title": "GeneratorError", "type": "object", "required": ["message", "code"]}
_REQUEST = {"applicationSetName": "web", "input": {"parameters": {"labelSelector": "env=prod"}}}
_REPLY = {
    "output": {"parameters": [{"name": "geneva-1", "clusterSet": "default", "labels": {"env": "prod"}, "replicas": 3}]}
}


class _ArgoRoute(GuardedRoute):
    strict_query = False

    def refuse(self, refusal: Refusal) -> Response:
        status = 403 if refusal.status == 401 else refusal.status
        body = orjson.dumps({"message": refusal.detail, "code": refusal.code})
        return Response(body, status, refusal_headers(status), JSON)


router = guarded_router("Argo CD", _ArgoRoute)


class GeneratorQuery(PlacementQuery):
    """A placement query that also tolerates the registry's own taints. `key` defaults to the ApplicationSet's name."""

    min_clusters: Count = 0
    """Use at least this many clusters."""


class PlacementReference(Input):
    placement: DnsLabel
    namespace: DnsLabel


def _either_form(given: Any) -> GeneratorQuery | PlacementReference:
    # A plain union would report a validation error once for each form. Argo CD sends null for no parameters.
    form = PlacementReference if isinstance(given, dict) and "placement" in given else GeneratorQuery
    given = {} if given is None else given
    # Argo CD's templates make only strings, such as `replicas: "3"`. Only strings are converted: `true` is still not 1.
    converted = form.model_validate(given, by_name=False, strict=False).model_dump(warnings=False)
    return form.model_validate(_with_strings_converted(given, converted), by_name=False)


def _with_strings_converted(given: Any, converted: Any) -> Any:
    if isinstance(given, dict) and isinstance(converted, dict):
        return {name: _with_strings_converted(value, converted.get(name)) for name, value in given.items()}
    if isinstance(given, list) and isinstance(converted, list | tuple) and len(given) == len(converted):
        return list(map(_with_strings_converted, given, converted))
    return converted if isinstance(given, str) and isinstance(converted, int | float) else given


class GeneratorInput(Input):
    parameters: Annotated[
        GeneratorQuery | PlacementReference,
        PlainValidator(_either_form, json_schema_input_type=GeneratorQuery | PlacementReference | None),
    ] = Field(default_factory=GeneratorQuery)


class GeneratorRequest(Model):
    application_set_name: str = Field(default="", max_length=1024)
    input: GeneratorInput


@router.post(
    "/api/v1/getparams.execute",
    response_model=dict[str, Any],
    **with_errors(operation("viewer", body=_REQUEST, example=_REPLY, errors=(404, 409)), _ERROR_SCHEMA, {}),
)
async def generate_argo_parameters(context: Context, request: GeneratorRequest) -> Response:
    """One parameter set for each cluster that a query or a standing placement chooses. An unmet one is a 409."""
    wanted = request.input.parameters
    if isinstance(wanted, GeneratorQuery) and wanted.expression:
        await evaluate_in_turns(context.core, wanted.expression, context.user.actor)
    chosen, with_claims = await context.core.fair_queue.run(context.user.actor, lambda: _choose(context, request))
    results = (_parameter_set(cluster, replicas, with_claims) for cluster, replicas in chosen)
    return Stream(context, json_array(context, results, b'{"output":{"parameters":', lambda: b"}}"), JSON)


def _choose(context: RequestContext, request: GeneratorRequest) -> tuple[list[tuple[ClusterRecord, int | None]], bool]:
    core, wanted = context.core, request.input.parameters
    answer: PlacementAnswer
    if isinstance(wanted, PlacementReference):
        placement = context.registry.placements.read(wanted.namespace, wanted.placement, context.user)
        if placement.is_partial:
            raise Forbidden(f"placement {placement.key} has chosen clusters in sets that this token does not reach")
        answer, include = placement.status, placement.spec.root.get("include", [])
    else:
        for name in wanted.cluster_sets or ():
            context.user.require_set(name)
        query = wanted.replace(
            tolerations=[*wanted.tolerations, *_OWN_TAINTS_TOLERATED],
            key=wanted.key or request.application_set_name,
            explain=False,
            include=[],
        )
        answer, include = context.registry.queries.answer(query, context.user), wanted.include
    if not answer.satisfied:
        raise Conflict(f"the placement cannot be met ({answer.reason}): {answer.message}", code="Unsatisfied")
    chosen = []
    for decision in sorted(answer.decisions, key=lambda decision: decision.cluster):
        cluster = core.cluster_index.clusters.get(decision.cluster)
        if cluster is None or cluster.membership != "Member" or not context.user.sees_set(cluster.cluster_set):
            raise Conflict(f"cluster {decision.cluster} has left and is yet to be replaced", code="Unsatisfied")
        chosen.append((cluster, decision.replicas))
    return chosen, "claims" in include


def _parameter_set(cluster: ClusterRecord, replicas: int | None, with_claims: bool) -> bytes:
    parameters = {
        "name": cluster.name,
        "clusterSet": cluster.cluster_set,
        "labels": cluster.all_labels,
        "replicas": replicas,
    }
    if cluster.endpoint:
        parameters["server"] = cluster.endpoint.server
    if with_claims:
        parameters["claims"] = cluster.claims
    return orjson.dumps(parameters)
