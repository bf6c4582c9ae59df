"""Writes that share a commit see each other, and one that fails takes nothing with it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from alembic import command

from registry.fleet.records import CLUSTER
from registry.store.schema_upgrade import alembic_config
from tests.fixtures.member import SimulatedMember


def test_a_failed_write_in_a_group_leaves_no_trace(api):
    api.declare("a", labels={"n": "0"})
    fleet, columns = api.core.fleet, api.core.cluster_index.columns
    start = fleet.revision

    def count_up(tx):
        cluster = fleet.table(CLUSTER)["a"]
        tx.put(CLUSTER, "a", cluster.replace(labels={"n": str(int(cluster.labels["n"]) + 1)}))

    def delete_and_fail(tx):
        tx.delete(CLUSTER, "a")
        tx.apply_staged()
        raise LookupError(columns.select())

    async def write_together():
        writes = map(fleet.write, (count_up, delete_and_fail, count_up))
        return await asyncio.gather(*writes, return_exceptions=True)

    assert api.on_loop(write_together)[1].args == ([],)
    assert (fleet.revision, columns.select()) == (start + 2, ["a"])
    api.restart()
    assert api.cluster("a")["labels"] == {"n": "2"}


def test_the_migrations_build_the_tables_that_the_code_declares(api):
    with api.core.fleet.database.begin_write() as connection:
        command.check(alembic_config(connection))  # Raises on any difference.


def test_many_sessions_at_once_do_not_starve_the_writer(api):
    members = [SimulatedMember(api, f"m{number}") for number in range(32)]
    token = api.join_token(uses=len(members), autoApprove=True)

    def admit(member):
        member.try_join(token)
        member.open().report()

    with ThreadPoolExecutor(len(members)) as pool:
        list(pool.map(admit, members))
    assert len(api.query()["decisions"]) == len(members)
