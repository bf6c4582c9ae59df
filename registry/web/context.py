"""What each route receives: the registry, and a caller that has passed the route's access rule."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Request

from registry.core import Core
from registry.identity.callers import Agent, Caller, User
from registry.schema.errors import Forbidden, Refusal
from registry.wiring import Registry


@dataclass(slots=True)
class RequestContext:
    registry: Registry
    request: Request
    caller: Caller | None = None
    bearer: str = ""
    body_bytes: int = 0
    """What the request holds of its caller's budget for bodies."""

    @property
    def core(self) -> Core:
        return self.registry.core

    def header(self, name: bytes) -> str:
        """A header by its lower-case name, or an empty string. Several times faster than `request.headers`."""
        for key, value in self.request.scope["headers"]:
            if key == name:
                return str(value, "latin-1")
        return ""

    @property
    def content_length(self) -> int:
        return int(self.header(b"content-length") or 0)

    @property
    def user(self) -> User:
        if not isinstance(self.caller, User):
            raise Forbidden("this needs an API token")
        return self.caller

    @property
    def agent(self) -> Agent:
        if not isinstance(self.caller, Agent):
            raise Forbidden("this needs a cluster's access token")
        return self.caller

    @property
    def address(self) -> str:
        return str((self.request.scope.get("client") or ("",))[0])

    async def still_authorized(self) -> bool:
        """For streams and long polls: the process is serving, its view is current, and the credential still holds."""
        try:
            await self.core.fleet.follower.require_current()
            return (
                not self.core.fleet.feed.closed and await self.core.authenticator.identify(self.bearer) == self.caller
            )
        except Refusal:
            return False


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


Context = Annotated[RequestContext, Depends(_current)]
IfMatch = Annotated[str | None, Header(alias="If-Match", description="Write only if the ETag is still this one.")]
