"""Accepts agents' signed reports of their clusters' state.

Members are not trusted. A report sets only the self-reported fields of its own cluster, and only if it is from the
current epoch and has a higher sequence number than the last (see `sessions.py`).
"""

from collections.abc import Collection

from registry.fleet.fleet import Fleet
from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.records import CLUSTER, ClusterRecord, ConditionType, stored_node_pools, stored_node_room
from registry.fleet.transaction import Transaction
from registry.identity.agent_tokens import CREDENTIAL, AgentTokens, CredentialRecord
from registry.identity.callers import Agent
from registry.membership.records import SIGNED_REPORT
from registry.schema import jose
from registry.schema.agent import CLOCK_SKEW_WARNING_SECONDS, REPORT_TYPE, ClusterState, Report, ReportReceipt
from registry.schema.claims import CLAIM_LIMITS, CLUSTER_SET_CLAIM, ID_CLAIMS
from registry.schema.errors import Conflict, Invalid, NotFound
from registry.schema.identity import SignedReport

_AWAITING = "AwaitingReport"


class Reporting:
    def __init__(
        self, fleet: Fleet, heartbeats: HeartbeatTracker, tokens: AgentTokens, reportable_labels: Collection[str]
    ) -> None:
        self._fleet = fleet
        self._heartbeats = heartbeats
        self._tokens = tokens
        self._reportable_labels = reportable_labels
        self._clusters = fleet.table(CLUSTER)

    def require_current(self, agent: Agent) -> CredentialRecord:
        """Check that the agent holds the current epoch. Call it in any transaction that stores self-reported data."""
        credential = self._tokens.credentials[self._tokens.holder_of(agent.key_thumbprint).name]
        if not credential.is_current(agent):
            raise Conflict(f"epoch {agent.epoch} is not the current one, {credential.epoch}", code="EpochSuperseded")
        return credential

    async def accept(self, agent: Agent, message: str) -> ReportReceipt:
        public_key = self._tokens.credentials[agent.name].public_key
        report = jose.verify(message, jose.import_public_key(public_key), REPORT_TYPE, Report)

        def decide(tx: Transaction) -> ReportReceipt:
            credential = self.require_current(agent)
            if (report.epoch, report.run) != (credential.epoch, credential.run):
                raise Conflict(f"the report is from epoch {report.epoch}, not this one", code="EpochSuperseded")
            if report.sequence <= credential.sequence:
                raise Conflict(f"report {report.sequence} is not after {credential.sequence}", code="StaleReport")
            old = self._clusters[agent.name]
            if {report.id, *(report.state.claims.get(name, old.id) for name in ID_CLAIMS)} != {old.id}:
                raise Invalid(f"id: cluster {old.name} has the id {old.id}, which is fixed", code="IdFixed")
            credential = credential.replace(sequence=report.sequence, service_accounts=report.state.service_accounts)
            tx.put(CREDENTIAL, agent.name, credential)
            tx.put_blob(SIGNED_REPORT, agent.name, SignedReport(report=message, public_key=public_key).encode())
            new = _with_state(old, report.state, self._reportable_labels, tx.now)
            if new != old:
                tx.put(CLUSTER, agent.name, new.replace(heard_at=tx.now))
            return ReportReceipt(revision=tx.revision)

        receipt = await self._fleet.write(decide)
        self._heartbeats.hear(agent.name)
        return receipt

    async def last_report(self, cluster: ClusterRecord) -> SignedReport:
        stored = await self._fleet.read_blobs(SIGNED_REPORT, [cluster.name])
        if not stored:
            raise NotFound(f"cluster {cluster.name} has sent no report")
        return SignedReport.model_validate_json(stored[cluster.name])


def awaiting_first_report(cluster: ClusterRecord, now: float) -> ClusterRecord:
    """Mark a cluster NotReady, so that nothing new is placed on it until its first report."""
    fresh = cluster.without_condition("Unreachable", "IdentityConflict").replace(healthy_since=None)
    return fresh.with_condition("NotReady", _AWAITING, "the agent has joined but not yet reported", now)


def _with_state(cluster: ClusterRecord, state: ClusterState, reportable: Collection[str], now: float) -> ClusterRecord:
    # A member cannot match a selector on the set's claim by naming a set that it is not in.
    claims = {
        name: value for name, value in state.claims.items() if name != CLUSTER_SET_CLAIM or value == cluster.cluster_set
    }
    cluster = cluster.without_condition("Unreachable").replace(
        reported_labels={key: value for key, value in state.labels.items() if key in reportable},
        claims=claims,
        kubernetes_version=state.kubernetes_version,
        apis=tuple(state.apis),
        gateway=bool(state.gateway),
        allocatable=state.resources.allocatable,
        available=state.resources.available,
        node_room=stored_node_room(state.node_room),
        usage=state.usage,
        node_pools=stored_node_pools(state.node_pools),
        reported_elastic=tuple(state.elastic or ()),
        quota_room=state.quota_room,
    )
    for type_, (reason, message) in _warnings(state, reportable).items():
        cluster = cluster.with_condition(type_, reason, message, now) if message else cluster.without_condition(type_)
    return _with_health(cluster, state, now)


def _warnings(state: ClusterState, reportable: Collection[str]) -> dict[ConditionType, tuple[str, str]]:
    """The reason and message of each warning condition. An empty message clears the condition."""
    claims = labels = skew = ""
    if count := max(state.rejected_claim_count, len(state.rejected_claims)):
        claims = f"{count} left out ({CLAIM_LIMITS}): {', '.join(state.rejected_claims)}"
    if refused := sorted(state.labels.keys() - reportable):
        labels = f"a member may not set {', '.join(refused)}"
    if abs(seconds := state.clock_skew_seconds) >= CLOCK_SKEW_WARNING_SECONDS:
        skew = f"the agent's clock is {abs(seconds)} s {'ahead of' if seconds > 0 else 'behind'} the registry's"
    return {
        "ClaimsRejected": ("OverLimit", claims),
        "LabelsRejected": ("NotReportable", labels),
        "ClockSkew": ("ClocksDiffer", skew),
        "IdentityChanged": ("IdClaimChanged", state.identity_problem),
        "CapacityIncomplete": _capacity_warning(state),
        "ServiceAccountKeysUnknown": ("NotReadable", state.service_accounts.problem if state.service_accounts else ""),
    }


def _capacity_warning(state: ClusterState) -> tuple[str, str]:
    if state.node_pools is None and state.node_room is not None:
        return "AgentOutdated", (
            "the agent reports no node pools, so tainted nodes, node labels, quotas, devices of dynamic resource "
            "allocation and autoscalers are not seen; upgrade it"
        )
    return "PartlyObserved", state.capacity_problem or ""


def _with_health(cluster: ClusterRecord, state: ClusterState, now: float) -> ClusterRecord:
    """NotReady is set at once, but `Liveness` clears it only after a delay, which damps a flapping member."""
    if not state.healthy:
        message = state.health_message or "the API server is not ready"
        return cluster.with_condition("NotReady", "ApiServerUnhealthy", message, now).replace(healthy_since=None)
    not_ready = cluster.condition("NotReady")
    if not_ready is None or not_ready.reason == _AWAITING:
        return cluster.without_condition("NotReady")
    return cluster.replace(healthy_since=cluster.healthy_since or now)
