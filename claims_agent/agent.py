"""The lifecycle of `claims-agent run`: standby, then joining, then serving.

An agent is a standby until it wins the leader election. The leader registers with the registry (joining), and then runs
a `LeaderSession` (serving). When the session ends, it registers again. When it loses the Lease, it becomes a standby
again.
"""

from functools import partial

import structlog

from claims_agent import metrics
from claims_agent.errors import AgentError, KubeError
from claims_agent.kube.api import KubeApi
from claims_agent.kube.install import ensure_namespace
from claims_agent.kube.leader_election import LeaderElector
from claims_agent.leader import LeaderSession
from claims_agent.membership.commands import clear_membership
from claims_agent.membership.registration import Registration
from claims_agent.observe.claims import install_claim_kinds
from claims_agent.settings import RunSettings
from claims_agent.state import StateStore
from claims_agent.workers import StopSignal, Workers, retry
from registry.client.agent import AgentSession, is_membership_lost, new_run
from registry.client.errors import RegistryError

_ELECTION_BACKOFF_SECONDS = 0.5
_REREGISTER_SECONDS = 0.5

log = structlog.get_logger()


class Agent:
    def __init__(self, settings: RunSettings, api: KubeApi, stop: StopSignal) -> None:
        self.phase = "starting"
        """Later `standby`, `joining` or `serving`. The readiness probe reads it."""
        self._settings = settings
        self._api = api
        self._stop = stop
        self._store = StateStore(api, settings.namespace)
        self._elector = LeaderElector(api, settings.namespace)
        self._was_member = False

    def run(self) -> None:
        """Run until stopped or until the cluster has left. The calling thread only waits, so it can exit promptly."""
        workers = Workers(self._stop)
        workers.start("agent", self._run_election)
        try:
            workers.wait()
        finally:
            self._elector.release()

    def _run_election(self) -> None:
        leading = retry("start", self._start, self._stop)
        while True:
            if not leading:
                self._set_phase("standby")
            while not leading:
                self._elector.wait_for_retry(self._stop)
                leading = self._try_lead(self._stop)
            metrics.LEADER.set(1)
            leadership = Workers(StopSignal(self._stop))
            leadership.start("lease", partial(self._renew_lease, leadership.stop))
            leadership.start("leader", partial(self._lead, leadership.stop))
            leadership.wait()
            metrics.LEADER.set(0)
            self._stop.check()
            leading = False

    def _start(self) -> bool:
        """Check the setup before changing anything, then try for the Lease. Returns whether this agent leads."""
        try:
            state = self._store.load()
            self._was_member = state.member is not None and not state.departure
            self._settings.registry_url(state)
            if not (self._settings.unused_token(state) or state.key):
                raise self._settings.missing_token(state)
            if not state.key:
                ensure_namespace(self._api, self._settings.namespace)
            return self._elector.try_lead(self._stop)
        except KubeError as error:
            if error.status not in (401, 403, 404):
                raise
            if error.status != 401:
                self._api.check_ready()  # An API server that is starting denies requests that it will soon allow.
            remedy = "check the agent's credentials, its namespace, and the permissions that docs/agent.md lists"
            raise AgentError(f"{error}; {remedy}") from None

    def _try_lead(self, stop: StopSignal) -> bool:
        return retry("election", lambda: self._elector.try_lead(stop), stop, _ELECTION_BACKOFF_SECONDS)

    def _renew_lease(self, leadership: StopSignal) -> None:
        """Renew the Lease until another holder is seen.

        Unlike client-go, a failed renewal does not end leadership: while the API server is unavailable, the leader must
        keep running to report that.
        """
        self._elector.wait_for_retry(leadership)
        while self._try_lead(leadership):
            self._elector.wait_for_retry(leadership)
        log.warning("another agent holds the lease")
        leadership.set()

    def _lead(self, leadership: StopSignal) -> None:
        retry("install CRDs", lambda: install_claim_kinds(self._api, leadership), leadership)
        while True:
            self._set_phase("joining")
            try:
                session = retry("registration", partial(self._register, new_run()), leadership)
                if session is None:
                    log.info("the cluster has left its registry")
                    self._stop.set()
                    return
                self._was_member = True
                self._elector.set_heartbeat_interval(session.granted.heartbeat_seconds)
                self._set_phase("serving")
                LeaderSession(
                    self._settings, self._api, self._store, session, StopSignal(leadership), self._elector
                ).serve()
            except RegistryError as error:
                if not is_membership_lost(error):
                    raise
                log.warning("the registry refused the key", error=str(error))
            leadership.sleep(_REREGISTER_SECONDS)

    def _register(self, run: str) -> AgentSession | None:
        """Open a session with the registry. Returns None if the cluster left while this agent was running."""
        state = self._store.load()
        if not (self._was_member and state.departure == "Left"):
            try:
                # If `claims-agent leave` is in progress, do not join again, even with a new token.
                settings = self._settings.without_token() if self._was_member and state.departure else self._settings
                return Registration(settings, self._api, self._store).register(run)
            except AgentError:
                if not (self._was_member and self._store.load().departure):
                    raise
        clear_membership(self._api)  # This agent may have recreated something while `leave` was removing it.
        return None

    def _set_phase(self, phase: str) -> None:
        self.phase = phase
        metrics.REGISTRY_REACHABLE.set(0)  # Until the next heartbeat.
        log.info(phase, identity=self._elector.identity)
