"""Starts and stops the registry in one process, and keeps its certificate and data directory up to date."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog

from registry.core import Core
from registry.fleet.clock import Clock
from registry.schema.errors import Refusal
from registry.server import data_dir
from registry.server.backup_schedule import BackupSchedule
from registry.server.core_options import OptionFiles, core_options
from registry.server.settings import Settings
from registry.server.tls import ServerCertificate
from registry.store.database import DatabaseUnavailable
from registry.wiring import Registry

_REFRESH_SECONDS = 0.5

log = structlog.get_logger()


@asynccontextmanager
async def running_registry(
    settings: Settings, certificate: ServerCertificate, clock: Clock, on_crash: Callable[[], None] = lambda: None
) -> AsyncIterator[Registry]:
    """Run the registry. If a background task dies, the view may be stale, so `on_crash` should end the process."""

    def on_task_done(task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            log.critical("a background task died; stopping", exc_info=task.exception())
            core.fleet.feed.close()
            on_crash()

    option_files, options = OptionFiles(settings), core_options(settings)
    database, sealer = await data_dir.open_storage(settings)
    try:
        core = Core(database, sealer, clock, options)
        registry = Registry(core)
        registry.metrics.certificate_expiry = lambda: certificate.expires_at
        BackupSchedule(core, settings)
        await core.open()
        _refresh_files(core, settings, certificate)
        data_dir.publish_file(settings.data_dir / data_dir.URL, settings.url + "\n", 0o644)
        tasks = [
            asyncio.create_task(core.run()),
            asyncio.create_task(_refresh_files_forever(core, settings, certificate, option_files)),
        ]
        for task in tasks:
            task.add_done_callback(on_task_done)
        try:
            yield registry
        finally:
            core.fleet.feed.close()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    finally:
        database.close()


def _refresh_files(core: Core, settings: Settings, certificate: ServerCertificate) -> None:
    data_dir.publish_file(settings.data_dir / data_dir.CA_CERTIFICATES, "".join(core.trust.certificates), 0o644)
    certificate.refresh(core.keyring, core.fleet.clock)
    data_dir.publish_admin_token(settings, core.api_tokens)


async def _refresh_files_forever(
    core: Core, settings: Settings, certificate: ServerCertificate, option_files: OptionFiles
) -> None:
    last_failure = ""
    while True:
        await asyncio.sleep(_REFRESH_SECONDS)
        try:
            # So as not to put back an admin token that another process has just replaced.
            await core.fleet.follower.catch_up()
            _refresh_files(core, settings, certificate)
            if options := option_files.changed_options():
                core.reload(options)
        except DatabaseUnavailable:
            continue  # The follower reports it.
        except (OSError, ValueError, Refusal) as error:
            if type(error).__name__ != last_failure:
                log.error(
                    "could not read a changed file, or refresh the certificate or the data directory", cause=str(error)
                )
            last_failure = type(error).__name__
        else:
            last_failure = ""
