"""Builds what every feature depends on: storage, identity and membership. `wiring.py` adds the features."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from registry.fleet.clock import Clock
from registry.fleet.cluster_index import ClusterIndex
from registry.fleet.fleet import Fleet
from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.leader_tasks import LeaderTasks
from registry.fleet.rate_limits import FairQueue
from registry.fleet.records import CLUSTER
from registry.identity.agent_tokens import AgentTokens
from registry.identity.api_tokens import ApiTokens
from registry.identity.authenticator import Authenticator
from registry.identity.gateway_tokens import GatewayTokens
from registry.identity.identity_tokens import Issuer
from registry.identity.keyring import Keyring
from registry.identity.oidc import OidcVerifier
from registry.identity.oidc_options import OidcOptions
from registry.identity.oidc_provider import OidcProvider
from registry.identity.oidc_sign_in import OidcSignIn
from registry.identity.sealing import Sealer
from registry.identity.token_exchange import TokenExchange
from registry.identity.trust import TrustPublisher
from registry.membership.administration import Administration
from registry.membership.cluster_sets import ClusterSets
from registry.membership.importing import Importer
from registry.membership.join_tokens import JoinTokens
from registry.membership.joining import Joining
from registry.membership.liveness import Liveness
from registry.membership.reporting import Reporting
from registry.membership.sessions import Sessions
from registry.store.database import Database


@dataclass(frozen=True)
class CoreOptions:
    public_url: str
    lease_seconds: float
    reportable_labels: Sequence[str]
    log_seconds: float
    log_bytes: int
    audit_seconds: float
    event_seconds: float
    metrics_max_objects: int
    external_certificates: Sequence[str] = ()
    system_roots: bool = False
    oidc: OidcOptions | None = None
    peer_listen: tuple[str, int] = ("127.0.0.1", 0)
    workload_audiences: Sequence[str] = ()


class Core:
    def __init__(self, database: Database, sealer: Sealer, clock: Clock, options: CoreOptions) -> None:
        self.options = options
        self.sealer = sealer
        self.metrics = CollectorRegistry()
        self.fair_queue = FairQueue()

        self.fleet = fleet = Fleet(database, clock)
        fleet.follower.follow_sealing_key = sealer.follow
        self.heartbeats = HeartbeatTracker(fleet, options.lease_seconds, fleet.table(CLUSTER))
        self.leadership = self.heartbeats.leadership
        self.leader_tasks = LeaderTasks(self.leadership)
        self.cluster_index = ClusterIndex(fleet, self.heartbeats)

        self.keyring = Keyring(fleet, sealer)
        self.trust = TrustPublisher(fleet, self.keyring, options.external_certificates, options.system_roots)
        self.issuer = Issuer(self.keyring, clock, options.public_url)
        self.token_exchange = TokenExchange(fleet, self.issuer, options.public_url, options.workload_audiences)
        self.api_tokens = ApiTokens(fleet, sealer)
        self.gateway_tokens = GatewayTokens(fleet, sealer, self.api_tokens)
        self.agent_tokens = AgentTokens(fleet, sealer)
        self._oidc = OidcProvider(options.oidc, clock) if options.oidc else None
        oidc = OidcVerifier(self._oidc, clock) if self._oidc else None
        self.sign_in = OidcSignIn(self._oidc, oidc) if self._oidc and oidc else None
        self.authenticator = Authenticator(fleet, self.api_tokens, self.agent_tokens, self.gateway_tokens, oidc)

        labels = list(options.reportable_labels)
        self.cluster_sets = ClusterSets(fleet, self.cluster_index)
        self.administration = Administration(fleet)
        self.importer = Importer(fleet, self.cluster_index, self.administration)
        self.join_tokens = JoinTokens(fleet, self.administration, self.trust, options.public_url)
        self.joining = Joining(fleet, self.cluster_index, self.join_tokens, self.agent_tokens)
        self.sessions = Sessions(fleet, self.heartbeats, self.agent_tokens, self.trust, self.administration, labels)
        self.reporting = Reporting(fleet, self.heartbeats, self.agent_tokens, labels)
        self.liveness = Liveness(fleet, self.heartbeats)

    def reload(self, options: CoreOptions) -> None:
        """Take up the options that come from files."""
        self.trust.set_external_certificates(options.external_certificates)
        if self._oidc and options.oidc:
            self._oidc.configure(options.oidc)

    async def open(self) -> None:
        """Load the view, and create the keys, the default cluster set and the admin token if they are missing."""
        await self.fleet.follower.catch_up()
        if written_at := self.fleet.follower.last_written_at:
            self.fleet.clock.resume_from(written_at)
        await self.heartbeats.flush()
        await asyncio.gather(
            self.keyring.maintain(), self.cluster_sets.ensure_default(), self.api_tokens.ensure_bootstrap_token()
        )

    async def run(self) -> None:
        """Follow the log, flush heartbeats and run the leader-only tasks, until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for run in (self.fleet.follower.run, self.heartbeats.run, self.leader_tasks.run):
                    tasks.create_task(run())
        finally:
            await self.fleet.writer.finish()
            await self.heartbeats.leave()
