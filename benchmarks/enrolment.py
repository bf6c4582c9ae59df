"""Writes members straight into a stopped registry's database: joining 100,000 would take longer than the benchmark."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.simulator import Member
from registry.fleet.clock import Clock
from registry.fleet.fleet import Fleet
from registry.fleet.records import CLUSTER, ClusterRecord, stored_node_room
from registry.fleet.transaction import Transaction
from registry.identity.agent_tokens import CREDENTIAL, AgentTokens, CredentialRecord
from registry.schema import jose
from registry.schema.agent import ClusterState
from registry.schema.base import timestamp
from registry.schema.taints import Taint
from registry.server.data_dir import open_storage
from registry.server.settings import Storage

_PER_TRANSACTION = 5000
_APIS = ["v1", *(f"group-{number}.k8s.io/v1" for number in range(24))]


def state_of(cluster: dict[str, Any], change: int = 0) -> ClusterState:
    """What the agent of a synthetic cluster would report, with four sizes of node."""
    resources = cluster["resources"]
    nodes = int(resources["allocatable"]["pods"]) // 110
    sizes = [{"cpu": str(cores), "memory": f"{4 * cores}Gi", "pods": "60"} for cores in (2, 6, 10, 14)]
    return ClusterState.model_validate(
        {
            "claims": cluster["claims"] | {"change": str(change)},
            "kubernetesVersion": "v1.34.3",
            "apis": _APIS,
            "resources": resources,
            "nodeRoom": [{"count": max(1, nodes // 4), "free": free} for free in sizes],
        }
    )


async def enrol(data_dir: Path, clusters: Sequence[dict[str, Any]], members: Sequence[Member]) -> None:
    """Leaves each member as after its join, its first session and its first report."""
    database, sealer = await open_storage(Storage(data_dir=data_dir))
    fleet = Fleet(database, Clock())
    tokens = AgentTokens(fleet, sealer)
    await fleet.follower.catch_up()

    def store(start: int, tx: Transaction) -> None:
        end = start + _PER_TRANSACTION
        for cluster, member in zip(clusters[start:end], members[start:end], strict=True):
            thumbprint, member.epoch = member.key.thumbprint(), 1
            member.access_token = tokens.issue_access(thumbprint, member.epoch, member.run)
            credential = CredentialRecord(
                name=member.name, thumbprint=thumbprint, public_key=jose.public_jwk(member.key), epoch=1, run=member.run
            )
            tx.put(CREDENTIAL, member.name, credential)
            tx.put(CLUSTER, member.name, _record(cluster, thumbprint, tx.now))

    for start in range(0, len(members), _PER_TRANSACTION):
        await fleet.write(partial(store, start))
    database.close()


def _record(cluster: dict[str, Any], thumbprint: str, now: float) -> ClusterRecord:
    state = state_of(cluster)
    return ClusterRecord(
        name=cluster["name"],
        id=cluster["name"],
        cluster_set=cluster["clusterSet"],
        source="Agent",
        membership="Member",
        created_at=timestamp(now),
        edited=0,
        key_thumbprint=thumbprint,
        labels=cluster["labels"],
        taints=tuple(Taint.model_validate(taint | {"timeAdded": timestamp(now)}) for taint in cluster["taints"]),
        claims=state.claims,
        kubernetes_version=state.kubernetes_version,
        apis=tuple(state.apis),
        allocatable=state.resources.allocatable,
        available=state.resources.available,
        node_room=stored_node_room(state.node_room),
        heard_at=now,
    )
