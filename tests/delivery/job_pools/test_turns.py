from registry.delivery.job_pools.controller import POOLS_IN_A_TURN, PoolController
from testbed.http import checked
from tests.delivery.job_pools.harness import pool_spec


def test_every_round_reaches_a_namespace_with_few_pools_however_many_another_has(sqlite_api):
    api, seen = sqlite_api, []
    for namespace, count in (("noisy", 3 * POOLS_IN_A_TURN), ("quiet", 1)):
        for number in range(count):
            checked(api.http.put(f"/v1/namespaces/{namespace}/job-pools/p{number}", json=pool_spec(1)))

    class Recorder:
        def needs_reconcile(self, key, now):
            seen.append(key)

    controller = PoolController(api.core, api.registry.pool_indexes, Recorder())

    async def one_round():
        controller.enqueue()
        await controller.round()

    for number in range(3):
        api.declare(f"changed-{number}")
        api.on_loop(one_round)
    assert seen.count("quiet/p0") == 3
    assert len(seen) - 3 == len(set(seen) - {"quiet/p0"}) == 3 * POOLS_IN_A_TURN
