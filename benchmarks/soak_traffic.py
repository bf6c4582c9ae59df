"""The soak's writes, and the model of what was acknowledged. Each write stores a number that no other does."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import deepcopy
from typing import Any

import aiohttp

from benchmarks.simulator import Link, Member
from registry.schema.agent import ClusterState
from registry.schema.trust import JoinTokenText

MEMBERS = 50
_PLACEMENTS = 20
_ROOM = {"cpu": "10000", "memory": "4Ti", "pods": "1000000"}
_APIS = [f"group-{number}.example.com/v1" for number in range(60)]

Fact = tuple[str, str, int | None]
"""A collection, a name, and the number stored there; None once it is deleted."""


class Traffic:
    """A call may fail only if it went to `victim` while that was being killed and started."""

    def __init__(self, steady: Link, victim: Link, join_token: JoinTokenText) -> None:
        self._steady, self._victim = steady, victim
        self._join_token = join_token
        self._numbers = itertools.count(1)
        self._members: dict[str, Member] = {}
        self._possible: dict[tuple[str, str], set[int | None]] = {}
        """The last value that was acknowledged, and any in doubt since."""
        self.victim_up_since = 0.0
        """Infinite while it is down."""
        self.acknowledged: set[Fact] = set()
        self.visible_after: list[float] = []
        self.departures: list[str] = []
        self.counts: Counter[str] = Counter()

    async def join(self) -> None:
        """Each join past the fleet's size replaces its oldest member."""
        member = Member(self._either(), f"member-{next(self._numbers)}")
        if await self._change(member.link, ("clusters", member.name, 0), member.join(self._join_token)):
            await self._catch_up(self._other_than(member.link))
            self._members[member.name] = member
            await self._report(member)
        else:
            await self._remove_if_stored(member.name)
        if len(self._members) > MEMBERS:
            await self._remove(self._members.pop(next(iter(self._members))).name)

    async def report(self) -> None:
        """Only the newer members report, so that the older ones live on heartbeats alone."""
        await self._report(random.choice(list(self._members.values())[-MEMBERS // 2 :]))

    async def place(self) -> None:
        """Write to one replica, and time until the other shows it."""
        name, number = f"placement-{random.randrange(_PLACEMENTS)}", next(self._numbers)
        path = f"/v1/namespaces/soak/placements/{name}"
        spec = {"replicas": number, "maxClusters": 3, "requests": {"cpu": "10m"}}
        link, other = random.sample([self._steady, self._victim], 2)
        if stored := await self._change(link, ("placements", name, number), link.as_admin("PUT", path, spec)):
            answered = time.monotonic()
            if read := await self._try(other, other.as_admin("GET", f"{path}?minRevision={stored[0]['revision']}")):
                self.visible_after.append(time.monotonic() - answered)
                if read[0]["spec"]["replicas"] != number:
                    self.departures.append(f"{name} was set to {number}, and the other replica has {read[0]['spec']}")

    async def keep_beating(self, seconds: float) -> None:
        """As an agent does, a member turns to the other replica when one fails."""

        async def beat(member: Member, link: Link) -> None:
            try:
                await link.call("POST", "/v1/agent/heartbeat", token=member.access_token)
            except RuntimeError:
                if member.name in self._members:  # Or else it was removed meanwhile.
                    raise

        async def beat_somewhere(member: Member) -> None:
            for link in (self._either(), self._steady):
                if await self._try(link, beat(member, link)):
                    return

        while True:
            await asyncio.gather(asyncio.sleep(seconds), *map(beat_somewhere, self._members.values()))

    async def compare(self) -> None:
        """Hold both replicas against the model. No write may be under way."""
        for link in (self._steady, self._victim):
            await self._catch_up(link)
            clusters, placements = [
                (await link.as_admin("GET", f"/v1/{collection}"))["items"]
                for collection in ("clusters", "namespaces/soak/placements")
            ]
            held = {
                ("clusters", each["name"]): int(each["claims"].get("number", 0))
                for each in clusters
                if each["name"].startswith("member-")
            }
            held |= {("placements", each["name"]): each["spec"]["replicas"] for each in placements}
            self.departures += [
                f"{key} is {held.get(key)}, not one of {self._possible.get(key)}"
                for key in held.keys() | self._possible.keys()
                if held.get(key) not in self._possible.get(key, {None})
            ]

    async def catch_up(self) -> None:
        """Wait until both replicas have what another process wrote: a write that changes nothing makes each look."""
        for link in (self._steady, self._victim):
            await link.as_admin("PUT", "/v1/clustersets/default", {})

    def checkpoint(self) -> Callable[[], AbstractAsyncContextManager[None]]:
        """For a backup. Restore it inside what this returns, and the model goes back too."""
        members, possible = dict(self._members), deepcopy(self._possible)

        @asynccontextmanager
        async def going_back() -> AsyncIterator[None]:
            self._members = {name: member for name, member in members.items() if name in self._members}
            yield
            self._members, self._possible = members, possible

        return going_back

    async def _report(self, member: Member) -> None:
        number, resources = next(self._numbers), {"allocatable": _ROOM, "available": _ROOM}
        state = ClusterState.model_validate({"claims": {"number": str(number)}, "apis": _APIS, "resources": resources})
        member.link = self._either()
        await self._catch_up(member.link)
        await self._change(member.link, ("clusters", member.name, number), member.report(state))

    async def _remove(self, name: str) -> None:
        await self._catch_up(self._steady)
        delete = self._steady.as_admin("DELETE", f"/v1/clusters/{name}")
        await self._change(self._steady, ("clusters", name, None), delete)

    async def _remove_if_stored(self, name: str) -> None:
        await asyncio.sleep(1)  # The bound on seeing another replica's write.
        if any(each["name"] == name for each in (await self._steady.as_admin("GET", "/v1/clusters"))["items"]):
            await self._remove(name)

    async def _change(self, link: Link, fact: Fact, call: Awaitable[Any]) -> tuple[Any] | None:
        collection, name, value = fact
        self._possible.setdefault((collection, name), {None}).add(value)
        if answer := await self._try(link, call):
            self._possible[collection, name] = {value}
            self.acknowledged.add(fact)
        self.counts["acknowledged" if answer else "failed"] += 1
        return answer

    async def _try(self, link: Link, call: Awaitable[Any]) -> tuple[Any] | None:
        asked = time.monotonic()
        try:
            return (await call,)
        except (aiohttp.ClientError, RuntimeError) as error:
            if not (isinstance(error, aiohttp.ClientError) and link is self._victim and asked < self.victim_up_since):
                self.departures.append(f"no kill explains {error!r}")
            return None

    async def _catch_up(self, link: Link) -> None:
        """Agents retry what one replica has not heard of yet, and these members do not."""
        other = self._other_than(link)
        if head := await self._try(other, other.as_admin("GET", "/v1/clustersets")):
            await self._try(link, link.as_admin("GET", f"/v1/clustersets?minRevision={head[0]['revision']}"))

    def _other_than(self, link: Link) -> Link:
        return self._victim if link is self._steady else self._steady

    def _either(self) -> Link:
        return random.choice([self._steady, self._victim])
