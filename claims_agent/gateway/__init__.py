"""The feature `gateway`: serves the requests that the registry sends through a tunnel, which the agent dials.

It has a thread, an event loop and connections of its own, so that no stream can hold up a heartbeat.
"""

import asyncio
import random
from contextlib import aclosing, suppress

import structlog

from claims_agent.feature_context import FeatureContext
from claims_agent.gateway.api_server import ApiServerProxy
from registry.client.tunnel import websocket
from registry.client.tunnel.byte_streams import until_first_ends
from registry.client.tunnel.multiplexer import Multiplexer
from registry.schema.gateway import MAX_STREAMS_PER_CLUSTER, TUNNEL_PATH

log = structlog.get_logger()


def run(context: FeatureContext) -> None:
    def connect() -> None:
        asyncio.run(_serve_until_stopped(context))
        context.stop.sleep(random.uniform(0.1, 1))  # When a replica stops, its members do not all come back at once.

    context.workers.repeat("gateway", connect)
    context.workers.wait()


async def _serve_until_stopped(context: FeatureContext) -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()

    def on_stop() -> None:
        with suppress(RuntimeError):  # The tunnel has just ended, and its loop with it.
            loop.call_soon_threadsafe(stopped.set)

    async def wait_for_stop() -> None:
        await stopped.wait()

    with context.stop.on_stop(on_stop):
        await until_first_ends(_serve(context), wait_for_stop())


async def _serve(context: FeatureContext) -> None:
    async with (
        aclosing(ApiServerProxy(context.kube.transport)) as proxy,
        context.async_client() as http,
        websocket.connect(http, TUNNEL_PATH) as connection,
    ):
        log.info("the gateway is connected")
        await Multiplexer(MAX_STREAMS_PER_CLUSTER, proxy.serve).run(connection)
    log.info("the gateway is disconnected")
