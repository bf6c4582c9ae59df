"""Members that speak the real agent protocol with real keys, and share connections as they would behind a proxy."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
import orjson

from registry.client import agent as messages
from registry.schema import agent, jose
from registry.schema.base import Model
from registry.schema.trust import JoinTokenText
from testbed.registry import RegistryProcess

T = TypeVar("T")
_HEARTBEAT_PAUSE_SECONDS = 0.005


class Link:
    """A pool of TLS connections to one registry."""

    def __init__(self, session: aiohttp.ClientSession, admin_token: str) -> None:
        self.session = session
        self.admin_token = admin_token

    async def call(
        self,
        method: str,
        path: str,
        body: Model | Mapping[str, Any] | None = None,
        *,
        token: str = "",
        params: Mapping[str, str | int] | None = None,
    ) -> Any:
        data = body.encode() if isinstance(body, Model) else None if body is None else orjson.dumps(body)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with self.session.request(method, path, data=data, headers=headers, params=params) as response:
            content = await response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {content[:300]!r}")
        return orjson.loads(content) if content else None

    async def as_admin(self, method: str, path: str, body: Model | Mapping[str, Any] | None = None) -> Any:
        return await self.call(method, path, body, token=self.admin_token)


@asynccontextmanager
async def link_to(registry: RegistryProcess, connections: int = 64) -> AsyncIterator[Link]:
    connector = aiohttp.TCPConnector(
        limit=connections, ssl=ssl.create_default_context(cafile=registry.ca_file), keepalive_timeout=60
    )
    timeout = aiohttp.ClientTimeout(total=None, sock_read=120)
    async with aiohttp.ClientSession(registry.url, connector=connector, timeout=timeout) as session:
        yield Link(session, registry.admin_token)


class Member:
    def __init__(self, link: Link, name: str) -> None:
        self.link = link
        self.name = name
        self.key = jose.generate_key()
        self.run = messages.new_run()
        self.epoch = self.sequence = 0
        self.access_token = ""

    async def join(self, token: JoinTokenText) -> None:
        await self.link.call("POST", "/v1/agent/join", messages.join_request(token, self.key, self.name))
        nonce = (await self.link.call("GET", "/v1/agent/challenge"))["nonce"]
        session = await self.link.call("POST", "/v1/agent/session", messages.session_request(self.key, nonce, self.run))
        self.epoch, self.access_token = session["epoch"], session["accessToken"]

    async def call(
        self,
        method: str,
        path: str,
        body: Model | Mapping[str, Any] | None = None,
        params: Mapping[str, str | int] | None = None,
    ) -> Any:
        return await self.link.call(method, path, body, token=self.access_token, params=params)

    async def heartbeat(self) -> None:
        await self.call("POST", "/v1/agent/heartbeat")

    async def report(self, state: agent.ClusterState) -> None:
        self.sequence += 1
        report = agent.Report(id=self.name, run=self.run, epoch=self.epoch, sequence=self.sequence, state=state)
        await self.call("POST", "/v1/agent/report", messages.report_request(self.key, report))


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int = 64) -> None:
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(at_once)))


async def issue_join_token(link: Link, uses: int, **fields: object) -> JoinTokenText:
    issued = await link.as_admin("POST", "/v1/join-tokens", {"autoApprove": True, "uses": uses, **fields})
    return JoinTokenText.parse(issued["token"])


async def join_members(link: Link, states: Mapping[str, agent.ClusterState], **token_fields: object) -> list[Member]:
    """Ready members, by name. They do not heartbeat by themselves, so give the registry a long lease."""
    token = await issue_join_token(link, len(states), **token_fields)
    members = [Member(link, name) for name in states]

    async def admit(member: Member) -> None:
        await member.join(token)
        await member.report(states[member.name])

    await for_each(members, admit)
    return members


async def heartbeat_until(task: asyncio.Task[Any], member: Member) -> list[float]:
    """The milliseconds that each heartbeat took, while the task ran."""
    waits = []
    while not task.done():
        started = time.monotonic()
        await member.heartbeat()
        waits.append(1000 * (time.monotonic() - started))
        await asyncio.sleep(_HEARTBEAT_PAUSE_SECONDS)
    return waits
