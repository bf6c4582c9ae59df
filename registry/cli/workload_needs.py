"""What manifests need of a cluster, as fields of a placement: for `--for`, and for the warnings of `apply`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.editing import find
from registry.cli.files import prefix_errors
from registry.cli.manifest_files import read_work_files
from registry.cli.output import cell
from registry.cli.terminal import note
from registry.client import placements
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.delivery.workloads import is_scalable
from registry.schema.errors import Invalid
from registry.schema.job_templates import job_requests
from registry.schema.placement import PlacementRules
from registry.schema.pod_requests import Amounts, add
from registry.schema.quantities import format_resources, parse_resources
from registry.schema.work_manifests import Manifest, dig, pod_template, title
from registry.schema.works import Target, WorkSpec

ForFiles = Annotated[
    list[Path] | None,
    typer.Option("--for", metavar="FILE", help="Take requests, node rules and overhead from manifests. Repeatable."),
]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ONE_POD = {"pods": 1000}


def read_needs(paths: Sequence[Path], name: str | None, *, with_replicas: bool) -> dict[str, Any]:
    """The fields that these files imply for a work of this name. What was assumed is said on stderr."""
    files = read_work_files(paths)
    target = (files.settings or {}).get("replicaTarget")
    main = _main_workload(files.manifests, name, Target.model_validate(target) if target else None, "default")
    if main is None:
        raise Invalid("--for: the files hold no workload with a pod template, such as a Deployment")
    fields = needs_of(main, files.manifests)
    others = [each for each in files.manifests if each is not main and pod_template(each)]
    if others:
        note(f"Replicas are those of {title(main)}; overhead is {', '.join(map(title, others))}.")
    for each in files.manifests:
        if is_scalable(each) and not pod_template(each):
            note(f"warning: {title(each)} has replicas but no pod template, so its pods are not counted")
        elif each["kind"] == "DaemonSet":
            note(f"warning: {title(each)} is counted as one pod, though it runs one on each node")
    if "requests" not in fields:
        note(f"warning: {title(main)} requests nothing, so only room for pods is checked")
        fields["requests"] = format_resources(_ONE_POD)
    if namespace := main["metadata"].get("namespace"):
        fields["namespace"] = namespace
    if with_replicas and is_scalable(main):
        with prefix_errors(title(main)):
            fields["replicas"] = _pods_at_once(main)
    return fields


def warn_of_disagreement(client: Client, namespace: str, name: str, spec: WorkSpec) -> None:
    """Say where a work's pods differ from those that its placement finds room for."""
    try:
        main = _main_workload(spec.manifests, name, spec.replica_target, namespace)
        placement = main and find(client, placements.get_placement(namespace, spec.placement))
        if not (main and placement):
            return
        needs = PlacementRules.model_validate(needs_of(main, spec.manifests))
        fields = {each.alias for each in PlacementRules.model_fields.values()}
        rules = PlacementRules.model_validate(
            {key: value for key, value in placement.value.spec.items() if key in fields}
        )
    except (Invalid, RegistryError, ValueError):
        return  # This is only advice. The registry and the clusters name what is wrong with a manifest.
    if differences := list(_differences(needs, rules)):
        note(
            f"warning: {title(main)} and placement {spec.placement} disagree: {'; '.join(differences)}. "
            "`placements put --for FILE` takes these from the manifests"
        )


def _differences(needs: PlacementRules, rules: PlacementRules) -> Iterator[str]:
    if not rules.requests and rules.replicas is None:
        return  # It only chooses clusters.
    wanted, stated = (
        {name: amount for name, amount in parse_resources(each.requests).items() if amount and name != "pods"}
        for each in (needs, rules)
    )
    if wanted != stated:
        yield f"a pod requests {_shown(wanted)}, but the placement reserves {_shown(stated)}"
    if needs.node_selector != rules.node_selector:
        yield f"a pod's nodeSelector is {cell(needs.node_selector)}, but the placement's is {cell(rules.node_selector)}"
    if _affinity(needs) != _affinity(rules):
        yield "their required nodeAffinity differs"
    if _tolerated(needs) != _tolerated(rules):
        yield "a pod's tolerations are not the placement's nodeTolerations"
    rest, overhead = parse_resources(needs.overhead), parse_resources(rules.overhead)
    if any(amount > overhead.get(name, 0) for name, amount in rest.items() if name != "pods"):
        yield f"the other workloads request {_shown(rest)}, but the placement's overhead is {_shown(overhead)}"


def _affinity(rules: PlacementRules) -> set[frozenset[object]]:
    terms = rules.node_affinity.terms if rules.node_affinity else None
    return {
        frozenset((each.key, each.operator, frozenset(each.values)) for each in term.requirements)
        for term in terms or ()
    }


def _tolerated(rules: PlacementRules) -> set[tuple[object, ...]]:
    return {(each.key, each.operator == "Exists", each.value, each.effect) for each in rules.node_tolerations}


def _shown(amounts: Amounts) -> str:
    return cell(format_resources(amounts)) if amounts else "nothing"


def _main_workload(
    manifests: Sequence[Manifest], name: str | None, target: Target | None, namespace: str
) -> Manifest | None:
    """The one that a work would scale, or else the first that has pods."""
    found = [each for each in manifests if (target.matches(each, namespace) if target else is_scalable(each))]
    if not (found or target):
        return next(filter(pod_template, manifests), None)
    main = min(found, key=lambda each: each["metadata"]["name"] != name, default=None)
    if main is None:
        raise Invalid("replicaTarget: matches no manifest")
    if pod_template(main) is None:
        raise Invalid(
            f"{title(main)} has the replicas, but no pod template; give `requests` yourself, "
            "or name another workload in a document with `replicaTarget`"
        )
    return main


def needs_of(main: Manifest, manifests: Sequence[Manifest]) -> dict[str, Any]:
    overhead: Amounts = {}
    for each in manifests:
        if each is not main and pod_template(each):
            with prefix_errors(title(each)):
                add(overhead, _requests(each) | _ONE_POD, _pods_at_once(each))
    with prefix_errors(title(main)):
        spec = _without_nulls(dig(pod_template(main), "spec"))
        required = dig(spec, "affinity", "nodeAffinity", _REQUIRED)
        fields = {
            "requests": format_resources(_requests(main)),
            "nodeSelector": spec.get("nodeSelector"),
            "nodeAffinity": required and {_REQUIRED: required},
            "nodeTolerations": spec.get("tolerations"),
            "overhead": format_resources({name: amount for name, amount in overhead.items() if amount}),
        }
        given = {field: value for field, value in fields.items() if value}
        PlacementRules.model_validate(given)
    return given


def _requests(workload: Manifest) -> Amounts:
    return job_requests({"spec": {"template": {"spec": _without_nulls(dig(pod_template(workload), "spec"))}}})


def _pods_at_once(workload: Manifest) -> int:
    job = dig(workload, "spec", "jobTemplate") or workload
    count = dig(job, "spec", "parallelism" if workload["kind"] in ("Job", "CronJob") else "replicas")
    if count is not None and (type(count) is not int or count < 0):
        raise Invalid("its number of pods must be a whole number, without quotes")
    return 1 if count is None else count


def _without_nulls(value: Any) -> Any:
    """Charts print an unset value as null, which Kubernetes reads as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
