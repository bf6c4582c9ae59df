"""Where the registry is put together: every feature is built here, and every controller is started here.

A part takes what it needs as arguments, so the order below is the order of dependency. Routes reach the parts as
`context.registry`. Build it before `Core.open`, which loads the tables that the parts have asked for.
"""

from collections import Counter
from functools import partial

from registry.core import Core
from registry.delivery.agent_api import AssignmentFeed, StatusReceiver
from registry.delivery.controller import WorkController
from registry.delivery.indexes import WorkIndexes
from registry.delivery.job_pools.agent_api import JobSyncHandler
from registry.delivery.job_pools.controller import PoolController
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.pools import JobPools
from registry.delivery.job_pools.priority import PoolPriorities
from registry.delivery.job_pools.quotas import PoolQuota
from registry.delivery.job_pools.reconciler import PoolReconciler
from registry.delivery.job_pools.records import POOL
from registry.delivery.placement_guard import PlacementGuard
from registry.delivery.quotas import WorkQuota
from registry.delivery.records import WORK
from registry.delivery.releases import Releases
from registry.delivery.restores import CORRECTIONS
from registry.delivery.revisions import SpecRevisions
from registry.delivery.serializers import WorkSerializer
from registry.delivery.strays import StrayController
from registry.delivery.unschedulable import UnschedulableController
from registry.delivery.works import Works
from registry.events.clusters import cluster_events
from registry.events.pools import pool_events
from registry.events.reading import Events
from registry.events.retention import EventRetention
from registry.events.works import work_events
from registry.fleet.rate_limits import RequestBudgets
from registry.fleet.records import CLUSTER
from registry.fleet.retention import LogSizeLimit, enforce_retention
from registry.gateway.proxy import Proxy
from registry.gateway.tunnels import Tunnels
from registry.metrics.objects import ObjectMetrics
from registry.metrics.totals import Metrics
from registry.previews.answers import Previews
from registry.previews.drain import DrainPreviews
from registry.previews.simulator import Simulator
from registry.previews.volumes import Volumes
from registry.scheduling.failover import FailoverPolicy
from registry.scheduling.placements import Placements
from registry.scheduling.queries import Queries
from registry.scheduling.quotas import NamespaceQuotas
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.reservations import Reservations
from registry.scheduling.scheduler import Scheduler
from registry.scheduling.scores import Scores
from registry.services.agent_api.distribution import Distribution
from registry.services.agent_api.publishing import Publishing
from registry.services.controller import ExportController
from registry.services.indexes import ServiceIndexes
from registry.services.reconciler import ServiceReconciler
from registry.sync.exporting import Exporter
from registry.sync.planning import Features
from registry.sync.syncer import Syncer
from registry.watchable import watchable_kinds

_HOUSEKEEPING_SECONDS = 60


class Registry:
    def __init__(self, core: Core) -> None:
        self.core = core
        self._build_scheduling(core)
        revisions = SpecRevisions(core)
        self._build_works(core, revisions)
        self._build_job_pools(core)
        self._build_sync(core, revisions)
        self._build_services(core)
        self.tunnels = Tunnels(core)
        self.proxy = Proxy(core, self.tunnels)
        self._build_events(core)
        self._build_api_state(core)
        self._add_controllers(core)

    def _build_scheduling(self, core: Core) -> None:
        self.reservations = Reservations(core)
        self.queries = Queries(core, self.reservations)
        self.scores = Scores(core)
        self.failover_policy = FailoverPolicy(core)
        reconciler = self._placement_reconciler = PlacementReconciler(self.reservations, self.failover_policy)
        self.placements = Placements(core, reconciler)
        self.quotas = NamespaceQuotas(core, self.reservations.quota_usage)
        self.simulator = Simulator(core, self.placements, self.reservations, reconciler)
        self.scheduler = Scheduler(core, self.placements, reconciler, self.reservations, self.failover_policy)

    def _build_works(self, core: Core, revisions: SpecRevisions) -> None:
        self.work_indexes = WorkIndexes(core)
        quota = WorkQuota(core, self.work_indexes)
        self.works = Works(core, self.work_indexes, revisions, quota)
        self.releases = Releases(core, self.work_indexes, self.works, quota)
        self.work_serializer = WorkSerializer(core, self.work_indexes, revisions)
        self.work_controller = WorkController(core, self.work_indexes)
        self.unschedulable_controller = UnschedulableController(core, self.work_indexes)
        self.assignment_feed = AssignmentFeed(core, self.work_indexes, revisions)
        self.status_receiver = StatusReceiver(core, self.work_indexes)
        self.stray_controller = StrayController(core, self.work_indexes)
        core.fleet.follower.corrections += CORRECTIONS

        volumes = Volumes(self.work_indexes, revisions)
        self.previews = Previews(core, self.simulator, self.work_indexes, volumes)
        self.drain_previews = DrainPreviews(
            core, self.simulator, self.placements, self.work_indexes, self.work_serializer, volumes
        )

    def _build_job_pools(self, core: Core) -> None:
        self.pool_indexes = PoolIndexes(core, self.reservations)
        priorities = PoolPriorities(self.pool_indexes, self.reservations, self.placements, self._placement_reconciler)
        pool_reconciler = PoolReconciler(core, self.pool_indexes, self.failover_policy, priorities)
        self.reservations.preemptible.job_pools = priorities
        self.placements.offer_to_pools_above = pool_reconciler.offer_above
        self.job_pools = JobPools(core, self.pool_indexes, pool_reconciler, PoolQuota(core))
        self.pool_controller = PoolController(core, self.pool_indexes, pool_reconciler)
        self.job_sync = JobSyncHandler(core, self.pool_indexes)

        self.placements.guards.append(PlacementGuard(self.work_indexes, self.pool_indexes).check)

    def _build_sync(self, core: Core, revisions: SpecRevisions) -> None:
        self.exporter = Exporter(core, self.quotas, revisions, self.job_pools)
        features = Features(core, self.exporter, self.quotas, self.placements, self.works, self.job_pools)
        self.syncer = Syncer(features, self.previews)

    def _build_services(self, core: Core) -> None:
        self.service_indexes = ServiceIndexes(core)
        reconciler = ServiceReconciler(self.service_indexes)
        self.service_publishing = Publishing(core, self.service_indexes, reconciler)
        self.service_distribution = Distribution(core, self.service_indexes)
        self.export_controller = ExportController(core, self.service_indexes, reconciler)

    def _build_events(self, core: Core) -> None:
        recorder = core.fleet.writer.events
        recorder.derive(CLUSTER, cluster_events)
        recorder.derive(WORK, work_events)
        recorder.derive(POOL, pool_events)
        self.events = Events(core)
        self.event_retention = EventRetention(core.fleet, core.options.event_seconds)

    def _build_api_state(self, core: Core) -> None:
        self.metrics = Metrics(core)
        self.object_metrics = ObjectMetrics(core, self.reservations)
        self.request_budgets = RequestBudgets(core.options.audit_seconds)
        self.watchables = watchable_kinds(core.cluster_index, self.work_serializer)
        self.open_watches: Counter[str] = Counter()
        """How many each caller has."""
        self.metrics.watchers.set_function(self.open_watches.total)
        self.metrics.gateway_tunnels.set_function(self.tunnels.count)
        self.metrics.gateway_requests.set_function(self.proxy.count)

    def _add_controllers(self, core: Core) -> None:
        """They run only in the process that is the leader."""
        tasks, options = core.leader_tasks, core.options
        tasks.while_leading("scheduling", self.scheduler.run)
        tasks.while_leading("works", self.work_controller.run)
        tasks.while_leading("job pools", self.pool_controller.run)

        check_seconds = core.heartbeats.flush_seconds / 2
        tasks.every(check_seconds, "liveness", core.liveness.check, urgent=True)
        tasks.every(check_seconds, "unschedulable replicas", self.unschedulable_controller.check)
        tasks.every(check_seconds, "stray works", self.stray_controller.check)
        tasks.every(check_seconds, "services", self.export_controller.check)

        retention = partial(
            enforce_retention, core.fleet, log_seconds=options.log_seconds, audit_seconds=options.audit_seconds
        )
        tasks.every(min(_HOUSEKEEPING_SECONDS, options.log_seconds / 2), "retention", retention)
        tasks.every(_HOUSEKEEPING_SECONDS, "events", self.event_retention.enforce)
        tasks.every(1, "log size", LogSizeLimit(core.fleet, options.log_bytes).enforce)
        tasks.every(_HOUSEKEEPING_SECONDS, "keys", core.keyring.maintain)
        tasks.every(_HOUSEKEEPING_SECONDS, "join tokens", core.join_tokens.prune)
        tasks.every(_HOUSEKEEPING_SECONDS, "gateway", self.tunnels.prune)
        tasks.every(_HOUSEKEEPING_SECONDS, "nonces", core.agent_tokens.forget_old_nonces)
