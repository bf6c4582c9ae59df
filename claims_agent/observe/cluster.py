"""Combines claims, capacity and the API server's health into the state that the agent reports."""

from collections.abc import Callable, Collection, Mapping

from claims_agent.kube.api import KubeApi
from claims_agent.observe.api_server import ApiServer
from claims_agent.observe.capacity_observer import CapacityObserver, Measurement
from claims_agent.observe.claims import ClusterClaims, describe_mismatch, reportable
from claims_agent.observe.service_accounts import ServiceAccountKeys
from claims_agent.workers import StopSignal, Workers
from registry.schema.agent import MAX_REJECTED_CLAIM_NAMES, ClusterState, Session
from registry.schema.claims import ID_CLAIMS, fit_claims
from registry.schema.names import REGION_LABEL, ZONE_LABEL, is_label_value

_DEBOUNCE_SECONDS = 5.0
_RECHECK_SECONDS = 1.0
_MAX_PROBE_SECONDS = 5.0
_MAX_KEYS_SECONDS = 10.0
_MAX_MESSAGE_LENGTH = 1024
_LABEL_CLAIMS = {REGION_LABEL: ("region", "region.open-cluster-management.io"), ZONE_LABEL: ("zone",)}


class ClusterObserver:
    def __init__(
        self,
        api: KubeApi,
        claims: ClusterClaims,
        member: Session,
        on_change: Callable[[], object],
        *,
        with_keys: bool = False,
    ) -> None:
        self._claims = claims
        self._member = member
        self._on_change = on_change
        self._api_server = ApiServer(api, self._on_probe)
        self._capacity = CapacityObserver(api)
        self._keys = ServiceAccountKeys(api, on_change) if with_keys else None
        self._measured: Measurement | None = None

    def start(self, workers: Workers) -> None:
        self._capacity.start(workers)
        workers.repeat("measure", lambda: self._measure(workers.stop))
        workers.repeat("probe", lambda: self._probe(workers.stop))
        if keys := self._keys:
            workers.repeat("ServiceAccount keys", lambda: self._read_keys(keys, workers.stop))

    def state(self) -> ClusterState | None:
        """Return the state to report, or None until every informer has synced and the API server has been probed."""
        measured, served, problem = self._measured, self._api_server.served, self._api_server.health.problem
        if measured is None or served is None or not self._claims.has_synced:
            return None
        if self._keys and self._keys.issuer is None:
            return None
        by_kind = self._claims.by_kind()
        mismatch = describe_mismatch(by_kind, self._member.id)
        claims = reportable(by_kind)
        kept, rejected = fit_claims({name: claims[name] for name in claims if not (mismatch and name in ID_CLAIMS)})
        return ClusterState(
            healthy=not problem,
            health_message=problem[:_MAX_MESSAGE_LENGTH],
            identity_problem=mismatch[:_MAX_MESSAGE_LENGTH],
            claims=kept,
            rejected_claims=rejected[:MAX_REJECTED_CLAIM_NAMES],
            rejected_claim_count=len(rejected),
            labels=choose_labels(self._member.reportable_labels, claims, measured.labels),
            kubernetes_version=served.version,
            apis=served.apis,
            resources=measured.capacity.resources,
            node_room=measured.capacity.node_room,
            usage=measured.capacity.usage,
            node_pools=measured.capacity.node_pools,
            elastic=measured.elastic,
            quota_room=measured.quota_room,
            capacity_problem="; ".join(measured.problems)[:_MAX_MESSAGE_LENGTH] or None,
            service_accounts=self._keys.issuer if self._keys else None,
        )

    def _measure(self, stop: StopSignal) -> None:
        """Recompute capacity after a change. Further changes in the next few seconds are handled together."""
        served = self._api_server.served
        measured = self._capacity.measure(served.apis, stop) if served else None
        if measured and measured != self._measured:
            first, self._measured = self._measured is None, measured
            self._on_change()
            stop.sleep(0 if first else min(_DEBOUNCE_SECONDS, 2 * self._member.heartbeat_seconds))
        stop.sleep(None if measured else _RECHECK_SECONDS, self._capacity.changed)

    def _read_keys(self, keys: ServiceAccountKeys, stop: StopSignal) -> None:
        keys.refresh()
        stop.sleep(min(self._member.heartbeat_seconds, _MAX_KEYS_SECONDS))

    def _on_probe(self) -> None:
        self._capacity.changed.set()
        self._on_change()

    def _probe(self, stop: StopSignal) -> None:
        self._api_server.probe()
        stop.sleep(min(self._member.heartbeat_seconds, _MAX_PROBE_SECONDS))


def choose_labels(keys: Collection[str], claims: Mapping[str, str], of_nodes: Mapping[str, str]) -> dict[str, str]:
    """Choose the cluster's self-reported labels: each from a claim, or else from the nodes."""
    labels = {}
    for key in keys:
        candidates = [*(claims.get(name) for name in _LABEL_CLAIMS.get(key, (key,))), of_nodes.get(key)]
        if value := next((candidate for candidate in candidates if candidate and is_label_value(candidate)), None):
            labels[key] = value
    return labels
