"""Builds and starts everything that the leader runs while the registry accepts its key.

    heartbeat       tells the registry that the agent is alive; each reply triggers the reconcilers
    informers       claims, nodes, pods and more (`observe/`), and the agent's own Secret
    report          sends the observed state when it changes
    reconcilers     identity claims, attestation, key rotation and the trust bundle
    features        started and stopped as the heartbeat replies dictate (`features.py`)

Each has its own thread, so that none can block another.
"""

import threading
from collections.abc import Callable

import structlog

from claims_agent.feature_context import FeatureContext
from claims_agent.features import FeatureRunner
from claims_agent.heartbeat import Heartbeat, HeartbeatResult
from claims_agent.kube.api import KubeApi
from claims_agent.kube.leader_election import LeaderElector
from claims_agent.membership.attestation import Attestation
from claims_agent.membership.identity import write_identity
from claims_agent.membership.keys import MemberKeys
from claims_agent.observe.claims import ClusterClaims, describe_mismatch
from claims_agent.observe.cluster import ClusterObserver
from claims_agent.reporter import Reporter
from claims_agent.settings import WORKLOAD_IDENTITY, RunSettings
from claims_agent.state import StateStore
from claims_agent.workers import StopSignal, Workers
from registry.client.agent import AgentSession

_DAY_SECONDS = 86_400
_TRUST_BACKOFF_SECONDS = 60.0

log = structlog.get_logger()


class LeaderSession:
    def __init__(
        self,
        settings: RunSettings,
        api: KubeApi,
        store: StateStore,
        session: AgentSession,
        stop: StopSignal,
        elector: LeaderElector,
    ) -> None:
        self._settings = settings
        self._api = api
        self._store = store
        self._session = session
        self._member = session.granted
        self._stop = stop
        self._elector = elector
        self._report_due = threading.Event()
        self._reconcile_events: list[threading.Event] = []
        self._claims = ClusterClaims(api, self._on_claims)
        self._observer = ClusterObserver(
            api, self._claims, self._member, self._report_due.set, with_keys=WORKLOAD_IDENTITY in settings.features
        )
        self._secret = store.informer(self._on_secret)
        self._heartbeat = Heartbeat(session, self._on_beat)
        self._reporter = Reporter(session)
        self._attestation = Attestation(api, session)
        self._features = FeatureRunner(
            settings.features, lambda stop: FeatureContext(session, api, settings.namespace, stop), stop
        )
        self._trust_version: str | None = None

    def serve(self) -> None:
        """Run until stopped, or until the agent must register again. Raises if the registry rejects the key."""
        workers = Workers(self._stop)
        self._on_each_beat(workers, "identity claims", self._reconcile_identity)
        self._on_each_beat(workers, "attestation", self._reconcile_attestation)
        self._on_each_beat(workers, "key", self._reconcile_key)
        self._on_each_beat(workers, "trust", self._reconcile_trust, _TRUST_BACKOFF_SECONDS)
        workers.repeat("heartbeat", self._beat, self._member.heartbeat_seconds)
        workers.repeat("report", self._report)
        for watcher in (self._secret, self._claims, self._observer):
            watcher.start(workers)
        workers.wait()

    def _on_each_beat(
        self, workers: Workers, name: str, reconcile: Callable[[HeartbeatResult], None], max_backoff: float = 5
    ) -> None:
        """Run `reconcile` after each heartbeat, report and claim change. It must make no request if all is well."""
        due = threading.Event()
        self._reconcile_events.append(due)

        def step() -> None:
            if beat := self._heartbeat.last:
                reconcile(beat)
            self._stop.sleep(None, due)

        workers.repeat(name, step, max_backoff)

    def _beat(self) -> None:
        """Send a heartbeat, unless this agent has probably been replaced.

        A leader that cannot reach its API server does not see a standby take the Lease. If both kept sending
        heartbeats, the registry would take the cluster for a clone.
        """
        last = self._heartbeat.last
        if last and last.reply.standing == "Superseded" and self._elector.lease_expired:
            self._stop.sleep(last.reply.heartbeat_seconds)
        else:
            self._heartbeat.step(self._stop)

    def _wake_reconcilers(self) -> None:
        for due in self._reconcile_events:
            due.set()

    def _on_claims(self) -> None:
        self._report_due.set()
        self._wake_reconcilers()

    def _on_beat(self, beat: HeartbeatResult) -> None:
        self._elector.set_heartbeat_interval(beat.reply.heartbeat_seconds)
        self._features.set_epoch(beat.epoch if beat.active else None)
        self._wake_reconcilers()
        accepted = self._reporter.accepted
        if self._reporter.is_behind(beat) or (accepted and accepted.state.clock_skew_seconds != self._heartbeat.skew):
            self._report_due.set()
        if self._session.granted.reportable_labels != self._member.reportable_labels:
            self._stop.set()  # Restart the session, to report the new label keys.

    def _on_secret(self) -> None:
        if any(state.departure == "Left" for state in self._secret.snapshot().values()):
            self._stop.set()

    def _report(self) -> None:
        beat, state = self._heartbeat.last, self._observer.state()
        if beat and state:
            gateway = "gateway" in self._settings.features or None
            state = state.replace(clock_skew_seconds=self._heartbeat.skew, gateway=gateway)
            self._reporter.report_if_needed(state, beat)
            self._wake_reconcilers()
        self._stop.sleep(None, self._report_due)

    def _reconcile_identity(self, beat: HeartbeatResult) -> None:
        by_kind = self._claims.by_kind()
        if self._claims.has_synced and not describe_mismatch(by_kind, self._member.id):
            cluster_set = self._session.granted.cluster_set if beat.reply.membership == "Member" else None
            write_identity(self._api, by_kind, self._member.id, cluster_set)

    def _reconcile_attestation(self, beat: HeartbeatResult) -> None:
        properties, accepted = self._claims.properties, self._reporter.accepted
        if beat.active and accepted and (resource := properties.resource):
            inputs = (accepted.state.claims, accepted.thumbprint, beat.reply.trust_version, beat.reply.identity_version)
            self._attestation.reconcile(resource, properties.snapshot(), inputs)

    def _reconcile_key(self, beat: HeartbeatResult) -> None:
        """Rotate the key when it is too old by the registry's clock.

        Only the holder of the current epoch rotates. Otherwise a clone could lock the original cluster out.
        """
        state, now = self._store.current, beat.reply.time
        if not (beat.active and state.key):
            return
        if state.key_since is None:
            self._store.update(lambda latest: latest.replace(key_since=now) if latest.key == state.key else latest)
        elif now - state.key_since > self._settings.key_days * _DAY_SECONDS and self._store.load() == state:
            MemberKeys(self._store).rotate(self._session)

    def _reconcile_trust(self, beat: HeartbeatResult) -> None:
        if beat.reply.trust_version != self._trust_version:
            connection = self._session.connection
            connection.refresh_trust()
            self._store.update(lambda state: state.replace(anchor=connection.anchor) if state.key else state)
            self._trust_version = beat.reply.trust_version
