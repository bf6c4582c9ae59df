"""Reports, the gateway and the token exchange."""

import asyncio
import itertools
import ssl
import time
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlencode

import httpx
from joserfc import jwt
from joserfc.jwk import ECKey

from benchmarks.noisy_uses.caller import Load, NoisyCaller, use
from benchmarks.simulator import Member, join_members
from registry.client.tunnel import websocket
from registry.client.tunnel.multiplexer import Multiplexer, Stream
from registry.gateway.proxy import MAX_STREAMS_PER_CALLER
from registry.schema.access import MAX_GATEWAY_TOKENS
from registry.schema.agent import ClusterState
from registry.schema.gateway import MAX_STREAMS_PER_CLUSTER, TUNNEL_PATH, proxy_path
from registry.schema.limits import KIB
from registry.schema.workload_identity import EXCHANGE_GRANT, TOKEN_PATH, ServiceAccountIssuer

_STREAMS_TO_ONE = MAX_STREAMS_PER_CLUSTER // 2
_NUMBERS = itertools.count()
"""A name that was used before would start with its budgets spent."""


async def _join(caller: NoisyCaller, state: ClusterState, count: int = 1) -> list[Member]:
    members = await join_members(caller.link, {f"noisy-{next(_NUMBERS)}": state for _ in range(count)})
    caller.made.update(f"/v1/clusters/{member.name}" for member in members)
    return members


def _claims(version: int) -> dict[str, str]:
    return {f"c{number}": f"{version:08}" * 12_500 for number in range(10)}


@use("A member's reports of 1 MiB", "viewer")
async def _reports(caller: NoisyCaller) -> Load:
    [member] = await _join(caller, ClusterState())

    async def report() -> None:
        for version in range(200):
            with suppress(RuntimeError):  # Past its part of the log.
                await member.report(ClusterState(claims=_claims(version)))
                caller.statuses[200] += 1

    return report()


@use("As many endless replies through the gateway as a caller may have, unread", "viewer", seconds=25)
async def _gateway(caller: NoisyCaller) -> Load:
    members = await _join(caller, ClusterState(gateway=True), MAX_STREAMS_PER_CALLER // _STREAMS_TO_ONE)
    tls = ssl.create_default_context(cafile=caller.registry.ca_file)

    async def answer(stream: Stream) -> None:
        await stream.write_head([(b":status", b"200")])
        while True:
            await stream.write(bytes(64 * KIB))

    async def load() -> None:
        async with AsyncExitStack() as stack:
            tunnels = []
            for member in members:
                headers = {"Authorization": f"Bearer {member.access_token}"}
                http = httpx.AsyncClient(base_url=caller.registry.url, headers=headers, verify=tls, trust_env=False)
                await stack.enter_async_context(http)
                connection = await stack.enter_async_context(websocket.connect(http, TUNNEL_PATH))
                tunnels.append(Multiplexer(MAX_STREAMS_PER_CLUSTER, answer).run(connection))
            paths = [f"{proxy_path(member.name)}/api/v1/pods" for member in members]
            await asyncio.gather(*tunnels, caller.leave_unread(paths * _STREAMS_TO_ONE))

    return load()


@use("Gateway tokens for 1,000 clusters, 60 requests at once", "viewer")
async def _gateway_tokens(caller: NoisyCaller) -> Load:
    request = {"clusters": caller.clusters[:MAX_GATEWAY_TOKENS]}
    return caller.flood("POST", [("/v1/gateway-tokens", request)] * 2000, 60)


@use("Token exchanges for ever new namespaces, 1,000 at once", "viewer")
async def _exchanges(caller: NoisyCaller) -> Load:
    key, now = ECKey.generate_key("P-521", auto_kid=True), int(time.time())  # The slowest to verify.
    issuer = ServiceAccountIssuer.model_validate({"issuer": "noisy", "keys": [key.as_dict(private=False)]})
    [member] = await _join(caller, ClusterState(service_accounts=issuer))

    def form(namespace: str) -> bytes:
        claims = {
            "iss": issuer.issuer,
            "sub": f"system:serviceaccount:{namespace}:a",
            "aud": f"{caller.registry.url}/v1/clusters/{member.name}",
            "iat": now,
            "exp": now + 3600,
            "kubernetes.io": {"namespace": namespace, "serviceaccount": {"name": "a"}},
        }
        token = jwt.encode({"alg": "ES512", "kid": key.kid}, claims, key, ["ES512"])
        return urlencode({"grant_type": EXCHANGE_GRANT, "subject_token": token, "audience": "vault"}).encode()

    return caller.flood("POST", [(TOKEN_PATH, form(f"n{n}")) for n in range(100)] * 200, 1000)
