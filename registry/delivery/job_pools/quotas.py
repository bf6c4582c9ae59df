"""The limit on the job pools of one namespace. A deleted pool counts until its clusters have deleted its Jobs."""

from registry.core import Core
from registry.delivery.job_pools.records import CLUSTER_JOBS, POOL
from registry.delivery.quotas import ObjectCounter, quota_message
from registry.schema.errors import Conflict
from registry.schema.job_pools import MAX_POOLS_PER_NAMESPACE


class PoolQuota:
    def __init__(self, core: Core) -> None:
        self._pools = ObjectCounter()
        by_uid = self._pools.index(lambda _, record: f"{record.origin.namespace}/{record.origin.uid}")
        core.fleet.table(POOL).index(by_uid)
        core.fleet.table(CLUSTER_JOBS).index(by_uid)

    def admit(self, namespace: str, added: int = 1) -> None:
        if len(self._pools.of(namespace)) + added > MAX_POOLS_PER_NAMESPACE:
            raise Conflict(quota_message(namespace, f"{MAX_POOLS_PER_NAMESPACE} job pools"), code="TooManyJobPools")
