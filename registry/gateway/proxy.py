"""Admits callers' requests for members' API servers: checks the cluster, counts the stream, and audits the use."""

from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from urllib.parse import parse_qs

from registry.client.tunnel.multiplexer import Stream
from registry.core import Core
from registry.fleet.records import ClusterRecord
from registry.fleet.transaction import Transaction
from registry.gateway.peers import MAX_STREAMS_PER_PROCESS
from registry.gateway.records import USAGE, UsageRecord
from registry.gateway.tunnels import Tunnels
from registry.identity.callers import User
from registry.schema.errors import Conflict, Forbidden, TooManyRequests
from registry.schema.gateway import MAX_STREAMS_PER_CLUSTER, ProxiedRequest

MAX_STREAMS_PER_CALLER = 1024
REPEAT_SECONDS = 3600
"""A read that is repeated within this time gets no further entry, or a controller would use up its budget of audit."""
_ALWAYS_AUDITED = {"secrets", "log", "logs", "proxy", "exec", "attach", "portforward"}
"""A read with one of these in its path shows credentials or a program's output, or can have effects."""
_MAX_REMEMBERED_READS = 50_000
_MAX_AUDITED_CHARACTERS = 512


def kubernetes_name(user: User) -> str:
    """People choose their own names at some issuers, and must not be able to choose a token's."""
    return user.actor if user.actor.startswith("oidc:") else user.name


class Proxy:
    def __init__(self, core: Core, tunnels: Tunnels) -> None:
        self._core = core
        self._tunnels = tunnels
        self._open: Counter[tuple[str, ...]] = Counter()
        """Streams by caller and cluster, by caller alone, and under `()` in all."""
        self._audited_at: OrderedDict[int, float] = OrderedDict()
        """By the hash of a read, oldest first."""

    def count(self) -> int:
        return self._open[()]

    def reachable_cluster(self, name: str, user: User) -> ClusterRecord:
        cluster = self._core.administration.get(name, user)
        if cluster.membership != "Member":
            raise Forbidden(f"cluster {name} is {cluster.membership.lower()}, so it has no gateway")
        if not cluster.gateway:
            raise Conflict(
                f"cluster {name} has no gateway: its agent must run with --enable gateway", code="GatewayOff"
            )
        return cluster

    @asynccontextmanager
    async def stream(self, cluster: str, user: User, request: ProxiedRequest, *, end: bool) -> AsyncIterator[Stream]:
        """The request is sent only once its audit entry is stored."""
        with self._counted(cluster, user.actor):
            await self._audit(cluster, user.actor, request)
            with closing(await self._tunnels.open(cluster, request.to_head(), end=end)) as stream:
                yield stream

    @contextmanager
    def _counted(self, cluster: str, actor: str) -> Iterator[None]:
        limits: dict[tuple[str, ...], tuple[int, str]] = {
            (actor, cluster): (MAX_STREAMS_PER_CLUSTER // 2, "from this caller to this cluster"),
            (actor,): (MAX_STREAMS_PER_CALLER, "from this caller"),
            (): (MAX_STREAMS_PER_PROCESS, "in this process"),
        }
        for key, (limit, whose) in limits.items():
            if self._open[key] >= limit:
                raise TooManyRequests(f"{limit} requests {whose} are already open through the gateway")
        self._open.update(limits.keys())
        try:
            yield
        finally:
            for key in limits:
                self._open[key] -= 1
                if not self._open[key]:
                    del self._open[key]

    async def _audit(self, cluster: str, actor: str, request: ProxiedRequest) -> None:
        action, detail = _describe(request)
        key, now = hash((cluster, actor, action, detail)), self._core.fleet.clock.now()
        once_an_hour = action in ("get", "head", "options") and _ALWAYS_AUDITED.isdisjoint(request.path.split("/"))
        if once_an_hour and 0 <= now - self._audited_at.get(key, float("-inf")) < REPEAT_SECONDS:
            return

        def decide(tx: Transaction) -> None:
            usage = tx.get(USAGE, cluster)
            tx.put(USAGE, cluster, UsageRecord(entries=usage.entries + 1 if usage else 1))
            tx.audit(actor, action, detail)

        await self._core.fleet.write(decide)
        if once_an_hour:
            self._audited_at[key] = now
            self._audited_at.move_to_end(key)
            if len(self._audited_at) > _MAX_REMEMBERED_READS:
                self._audited_at.popitem(last=False)


def _describe(request: ProxiedRequest) -> tuple[str, str]:
    """The action and detail of an audit entry. A query or a command's arguments may hold a secret, and are left out."""
    # An API server carries out a DELETE whether or not it offers an upgrade.
    connects = request.upgrade and request.method in ("GET", "POST")
    program = parse_qs(request.target.decode().partition("?")[2]).get("command", [])[:1] if connects else []
    action = "connect" if connects else request.method.lower()
    return action, " ".join([request.path, *program])[:_MAX_AUDITED_CHARACTERS]
