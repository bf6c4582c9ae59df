"""Runs the app under uvicorn, in one process or several."""

import asyncio
import gc
import multiprocessing
import resource
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from types import FrameType

import structlog
import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from registry.fleet.clock import Clock
from registry.server.core_options import core_options
from registry.server.data_dir import open_storage
from registry.server.http_protocol import LimitedHttpProtocol, run_workers
from registry.server.lifecycle import running_registry
from registry.server.logs import configure_logging
from registry.server.settings import Settings
from registry.server.tls import ServerCertificate
from registry.web.app import create_app
from registry.web.fast_path import FastPathMiddleware

_DRAIN_SECONDS = 15
_BACKLOG = 4096
_GARBAGE_CHECK_SECONDS = 2
_GROWTH_BEFORE_COLLECTING = 1.5
_SHUTDOWN_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = structlog.get_logger()


def serve(settings: Settings) -> None:
    # Check the settings' files here, so that a mistake gives one line of error and not a crashing worker.
    core_options(settings)
    ServerCertificate(settings).load_files()
    _allow_many_connections()
    listener = _bind(settings)
    asyncio.run(open_storage(settings))[0].close()

    worker = _Worker(settings)
    config = uvicorn.Config(
        worker.app,
        factory=True,
        ssl_context_factory=None if settings.plain_http else worker.tls_context,
        workers=settings.workers,
        loop="uvloop",
        http=LimitedHttpProtocol,
        ws="none",
        lifespan="on",
        backlog=_BACKLOG,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=settings.plain_http,
        forwarded_allow_ips=settings.trusted_proxies,
        # Longer than the heartbeat interval, so that a member pays for one handshake.
        timeout_keep_alive=max(75, int(settings.lease_seconds)),
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        timeout_worker_healthcheck=60,
    )
    if settings.workers > 1:
        configure_logging()
        failed = not run_workers(config, listener)
    else:
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again once it has drained, which would make a clean stop look like a failure.
        for number in _SHUTDOWN_SIGNALS:
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])
        failed = worker.crashed or not server.started
    if failed:
        raise OSError("the registry failed; the log above has the cause")


def _allow_many_connections() -> None:
    """Raise the limit on open files. Each member and watch holds a socket, and the default is often 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS names no ceiling, and refuses "unlimited".
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _bind(settings: Settings) -> socket.socket:
    """Bound but not yet listening, so that clients are refused, not left waiting, until the view is loaded."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        raise OSError(f"cannot listen on {settings.listen}: {error.strerror}") from None
    return listener


class _Worker:
    """Pickled to each worker process, so it holds only the settings until it is used."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.crashed = False

    @cached_property
    def _certificate(self) -> ServerCertificate:
        return ServerCertificate(self._settings)

    def tls_context(self, *_: object) -> ssl.SSLContext:
        return self._certificate.context

    def app(self) -> ASGIApp:
        configure_logging()
        return FastPathMiddleware(create_app(self._lifespan))

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        # The view is millions of objects with no cycles: collecting garbage among them would only stall the loop.
        gc.disable()
        async with running_registry(self._settings, self._certificate, Clock(), self._crash) as registry:
            core = registry.core
            gc.freeze()
            gc.set_threshold(20_000, 20, 100)
            gc.enable()
            _collect_when_grown(sys.getallocatedblocks())
            app.state.registry = registry
            _also_on_shutdown_signal(core.fleet.feed.close)
            _stop_with_parent()
            log.info("serving", url=self._settings.url, clusters=len(core.cluster_index.clusters))
            yield
        log.info("stopped")

    def _crash(self) -> None:
        self.crashed = True
        signal.raise_signal(signal.SIGTERM)


def _collect_when_grown(blocks: int) -> None:
    """Full collections are otherwise so rare that the cycles which dry runs leave behind could pile up to gigabytes."""
    if sys.getallocatedblocks() > _GROWTH_BEFORE_COLLECTING * blocks:
        gc.collect()
        blocks = sys.getallocatedblocks()
    asyncio.get_running_loop().call_later(_GARBAGE_CHECK_SECONDS, _collect_when_grown, blocks)


def _stop_with_parent() -> None:
    """Exit if the supervisor dies. Orphaned workers would keep the port, and block a restart."""
    if parent := multiprocessing.parent_process():
        loop = asyncio.get_running_loop()

        def stop() -> None:
            loop.remove_reader(parent.sentinel)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(parent.sentinel, stop)


def _also_on_shutdown_signal(action: Callable[[], None]) -> None:
    """Run `action` on SIGINT or SIGTERM. The lifespan is too late to end watches: uvicorn waits for them first."""
    loop = asyncio.get_running_loop()
    for number in _SHUTDOWN_SIGNALS:
        earlier = signal.getsignal(number)

        def handle(number: int, frame: FrameType | None, earlier: object = earlier) -> None:
            loop.call_soon_threadsafe(action)
            if callable(earlier):
                earlier(number, frame)

        signal.signal(number, handle)
