"""Holds the tunnels that agents have dialled to this process, and finds the way to any cluster's.

A cluster has one tunnel: the one that its record names. Any other closes, and so does one whose agent is no longer the
current one of a member. An agent whose tunnel closes dials again, which also repairs a record that a restore took away.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from registry.client.tunnel.byte_streams import ByteStream, copy, in_background, until_first_ends
from registry.client.tunnel.multiplexer import Multiplexer, Stream
from registry.core import Core
from registry.fleet.long_poll import ClusterNotifier
from registry.fleet.rate_limits import TokenBuckets
from registry.fleet.records import CLUSTER
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change
from registry.fleet.write_queue import Flow, current_flow
from registry.gateway.peers import Peers
from registry.gateway.records import TUNNEL, USAGE, TunnelRecord
from registry.gateway.replies import ReplyHead
from registry.identity.agent_tokens import CREDENTIAL
from registry.identity.callers import Agent
from registry.schema.errors import Refusal
from registry.schema.gateway import MAX_STREAMS_PER_CLUSTER, BadGateway, Headers

RECONNECT_SECONDS = 3
"""How long a request waits for an agent that is between two tunnels."""
_RETRY_SECONDS = 0.1
_RECHECK_SECONDS = 60
_CLUSTER_HEADER = b"gateway-cluster"


@dataclass(frozen=True)
class Tunnel:
    agent: Agent
    id: str
    multiplexer: Multiplexer


class Tunnels:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._fleet = fleet = core.fleet
        self._records, self._usage, self._clusters = fleet.table(TUNNEL), fleet.table(USAGE), fleet.table(CLUSTER)
        self._peers = Peers(core.options.peer_listen, core.sealer, fleet.clock, self._relay)
        self._held: dict[str, Tunnel] = {}
        """By id."""
        self._dials = TokenBuckets(per_second=0.5, burst=20)
        self._notifier = ClusterNotifier(fleet.feed)
        fleet.feed.subscribe(self._on_changes)
        fleet.feed.on_reload(self._notifier.notify_all)

    def count(self) -> int:
        return len(self._held)

    @asynccontextmanager
    async def registered(self, agent: Agent) -> AsyncIterator[Tunnel]:
        """Make a new tunnel the cluster's own while the block runs. Requests queue in it until it is served."""
        self._dials.spend(agent.name, "tunnels from this cluster")
        tunnel = Tunnel(agent, secrets.token_hex(8), Multiplexer(MAX_STREAMS_PER_CLUSTER))
        record = TunnelRecord(id=tunnel.id, peer=await self._peers.own())

        def register(tx: Transaction) -> None:
            self._core.reporting.require_current(agent)
            tx.put(TUNNEL, agent.name, record)

        def unregister(tx: Transaction) -> None:
            if self._is_registered(tunnel):
                tx.delete(TUNNEL, agent.name)

        self._held[tunnel.id] = tunnel
        try:
            await self._fleet.write(register)
            yield tunnel
        finally:
            del self._held[tunnel.id]
            tunnel.multiplexer.close()
            if self._is_registered(tunnel):
                current_flow.set(Flow("gateway"))  # The agent's own would refuse it after a revocation.
                with suppress(Refusal):
                    await self._fleet.write(unregister)

    async def serve(self, tunnel: Tunnel, connection: ByteStream) -> None:
        pace = partial(self._core.fair_queue.pace, f"gateway of {tunnel.agent.actor}")
        await until_first_ends(tunnel.multiplexer.run(connection, pace), self._while_current(tunnel))

    async def open(self, cluster: str, head: Headers, *, end: bool) -> Stream:
        """A stream to the cluster's agent, wherever its tunnel is."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + RECONNECT_SECONDS
        while True:
            record, cause = self._records.get(cluster), "its agent is not connected"
            with suppress(ConnectionError):  # Nothing was sent yet.
                if record and (tunnel := self._held.get(record.id)):
                    return await tunnel.multiplexer.open(head, end=end)
                if record and not self._peers.is_own(record.peer):
                    if link := await self._peers.link_to(record.peer):
                        return await link.open([*head, (_CLUSTER_HEADER, cluster.encode())], end=end)
                    cause = (
                        f"the registry's process at {record.peer.host} port {record.peer.port}, which has its "
                        "tunnel, does not answer; if that one runs, check --peer-listen"
                    )
            known = self._clusters.get(cluster)
            if loop.time() > deadline or not known or known.health == "Unreachable":
                raise unreachable(cluster, cause)
            await asyncio.sleep(_RETRY_SECONDS)

    async def prune(self) -> None:
        """Delete the records of clusters that were removed."""

        def orphans() -> list[tuple[Any, str]]:
            tables = (self._records, self._usage)
            return [(table.kind, name) for table in tables for name, _ in table.items() if name not in self._clusters]

        def decide(tx: Transaction) -> None:
            for kind, name in orphans():
                tx.delete(kind, name)

        if orphans():
            await self._fleet.write(decide)

    def _is_registered(self, tunnel: Tunnel) -> bool:
        record = self._records.get(tunnel.agent.name)
        return record is not None and record.id == tunnel.id

    async def _while_current(self, tunnel: Tunnel) -> None:
        """The access token's expiry does not count, or every `kubectl exec` would end on the hour."""
        name = tunnel.agent.name
        with suppress(Refusal):
            while self._is_registered(tunnel) and self._peers.is_own(self._records[name].peer):
                self._core.reporting.require_current(tunnel.agent)
                if self._fleet.feed.closed:
                    return
                await self._notifier.wait(name, _RECHECK_SECONDS)

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes if self._held else ():
            if change.kind in (CLUSTER, CREDENTIAL, TUNNEL):
                self._notifier.notify(change.key)

    async def _relay(self, incoming: Stream) -> None:
        """Serve a stream from another process, which has already admitted and audited it."""
        *head, (_, name) = incoming.head
        record = self._records.get(cluster := name.decode())
        try:
            if not (tunnel := record and self._held.get(record.id)):
                raise unreachable(cluster, "its agent is not connected")
            has_body = not incoming.is_exhausted
            outgoing = await tunnel.multiplexer.open(head, end=not has_body)
        except Refusal as refusal:
            await incoming.refuse(refusal)
            return

        async def upload() -> None:
            if has_body:
                await copy(incoming, outgoing)
                await outgoing.write_end()

        async def download() -> None:
            # Checked here too, since a head that breaks HTTP/2's rules would close the link for every cluster.
            await incoming.write_head(ReplyHead.from_head(await outgoing.read_head()).to_head())
            await copy(outgoing, incoming)
            await incoming.write_end()

        with closing(outgoing):
            await until_first_ends(download(), in_background(upload()))


def unreachable(cluster: str, cause: str) -> BadGateway:
    # Not a 503, which has a Retry-After: kubectl would try each of its requests ten times before it said anything.
    return BadGateway(f"cluster {cluster} cannot be reached: {cause}", code="GatewayUnreachable")
