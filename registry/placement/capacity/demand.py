"""What a workload asks of a cluster's nodes: a replica's requests, its node rules, its namespace and its overhead."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from registry.placement.capacity.nodes import ONE_POD, PODS
from registry.schema.node_rules import PodRules
from registry.schema.placement import PlacementRules
from registry.schema.quantities import parse_resources
from registry.schema.selectors import Requirement, Requirements
from registry.schema.taints import Taint, Toleration

Amounts = Mapping[str, int]
"""In milli-units, by resource."""


class NodeRules(NamedTuple):
    """Which nodes a pod could use, as kube-scheduler's NodeAffinity and TaintToleration filters decide."""

    terms: tuple[Requirements, ...] = ((),)
    """A node must meet every requirement of one term. Each term includes the `nodeSelector`."""
    tolerations: tuple[Toleration, ...] = ()

    def untolerated(self, taints: Iterable[Taint]) -> Taint | None:
        """The first taint that keeps the pod off."""
        blocking = (taint for taint in taints if taint.effect != "PreferNoSchedule")
        return next((taint for taint in blocking if not any(each.tolerates(taint) for each in self.tolerations)), None)


NO_RULES = NodeRules()
EVERY_NODE = NodeRules(tolerations=(Toleration(operator="Exists"),))


class Demand(NamedTuple):
    requests: Amounts
    stated_rules: NodeRules | None = None
    """The node rules as they were given, or None if there are none."""
    namespace: str | None = None
    overhead: Amounts = MappingProxyType({})
    """Like `needs_of`, it includes at least one pod, unless it is empty."""
    nodes: NodeRules | None = None
    """`stated_rules`, with the tolerations that `requests` imply. None if any untainted node will do."""

    @property
    def is_checked(self) -> bool:
        """False if every cluster has unlimited room for it."""
        return bool(self.requests or self.overhead) or self.nodes is not None

    @property
    def overhead_nodes(self) -> NodeRules | None:
        return _tolerating(self.nodes, self.overhead)

    def without_overhead(self) -> "Demand":
        return self._replace(overhead={})


def demand_of(rules: PlacementRules | PodRules, requests: Amounts, namespace: str | None = None) -> Demand:
    """`namespace` applies where the rules name none."""
    stated = None
    if rules.node_selector or rules.node_affinity or rules.node_tolerations:
        stated = _node_rules_of(rules)
    elif not rules.overhead and "/" not in "".join(requests):  # The usual case, which a plain query should not pay for.
        return Demand(requests, None, rules.namespace or namespace)
    overhead = parse_resources(rules.overhead) if rules.overhead else {}
    demand = Demand(
        requests,
        stated,
        rules.namespace or namespace,
        needs_of(overhead) if any(overhead.values()) else {},
        _tolerating(stated, requests),
    )
    if demand.overhead and demand.nodes is None and demand.overhead_nodes is not None:
        return demand._replace(nodes=NO_RULES)  # The overhead may need tainted nodes, which only pools show.
    return demand


def demand_of_query(rules: PlacementRules, namespace: str | None = None) -> Demand:
    return demand_of(rules, parse_resources(rules.requests), namespace)


def needs_of(requests: Amounts) -> dict[str, int]:
    """What one replica takes: its requests that are not zero, and at least one pod."""
    needs = {name: need for name, need in requests.items() if need}
    needs[PODS] = max(requests.get(PODS, 0), ONE_POD)
    return needs


def _node_rules_of(rules: PlacementRules | PodRules) -> NodeRules | None:
    selector = tuple(Requirement(key, "In", (value,)) for key, value in sorted(rules.node_selector.items()))
    required = rules.node_affinity and rules.node_affinity.terms
    terms = (selector,) if not required else tuple(selector + own for term in required if (own := term.requirements))
    # `tolerationSeconds` says when a running pod is evicted. kube-scheduler binds the pod regardless.
    tolerations = tuple(
        each if each.toleration_seconds is None else each.replace(toleration_seconds=None)
        for each in rules.node_tolerations
    )
    found = NodeRules(terms, tolerations)
    return None if found == NO_RULES else found


def _tolerating(rules: NodeRules | None, requests: Amounts) -> NodeRules | None:
    """Add the tolerations that Kubernetes' ExtendedResourceToleration admission plugin would."""
    names = [name for name in requests if "/" in name and _is_extended(name)]
    if not names:
        return rules
    terms, tolerations = rules or NO_RULES
    added = (Toleration.model_construct(key=name, operator="Exists", effect="NoSchedule") for name in sorted(names))
    return NodeRules(terms, (*tolerations, *added))


def _is_extended(name: str) -> bool:
    return "kubernetes.io/" not in name and not name.startswith("requests.")
