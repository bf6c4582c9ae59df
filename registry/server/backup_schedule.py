"""Scheduled backups, which the leader takes, and the metrics of their age.

The time of the last one is stored in the database, so that every replica reports it and a restart keeps the schedule.
"""

import asyncio
import math
import re
from pathlib import Path

import structlog
from prometheus_client import Gauge
from sqlalchemy import Connection

from registry.core import Core
from registry.fleet.view import Kind, Record
from registry.metrics import PREFIX
from registry.schema.base import timestamp
from registry.schema.errors import Refusal
from registry.server.backups import registry_of, write_snapshot
from registry.server.settings import Settings
from registry.store.backup_file import Header
from registry.store.files import replacing

_NAME = re.compile(r"registry-\d{8}T\d{6}Z-(\d+)\.backup")
_CHECK_SECONDS = 60
_LAST = "last"

log = structlog.get_logger()


class BackupRecord(Record):
    taken_at: float


BACKUP = Kind("ScheduledBackup", BackupRecord)


class BackupSchedule:
    """Registers itself with the core's metrics and leader-only tasks."""

    def __init__(self, core: Core, settings: Settings) -> None:
        self._core = core
        self._settings = settings
        self._backups = core.fleet.table(BACKUP)
        self._interval = settings.backup_interval_seconds if settings.backup_dir else 0
        for name, meaning, value in (
            ("backup_age_seconds", "Since the last scheduled backup began.", self._age),
            ("backup_interval_seconds", "Between scheduled backups; 0 if there are none.", lambda: self._interval),
        ):
            Gauge(name, meaning, namespace=PREFIX, registry=core.metrics).set_function(value)
        if self._interval:
            core.leader_tasks.every(min(_CHECK_SECONDS, self._interval / 4), "backups", self.check)

    def _age(self) -> float:
        """A backup from the future, as after the clock was set back, counts as none."""
        last, now = self._backups.get(_LAST), self._core.fleet.clock.now()
        return max(0, now - last.taken_at) if last and last.taken_at < now + _CHECK_SECONDS else math.inf

    async def check(self) -> None:
        if (directory := self._settings.backup_dir) and self._age() >= self._interval:
            try:
                await self._take(directory)
            except (OSError, Refusal) as error:
                log.error("a scheduled backup failed", cause=getattr(error, "cause", str(error)))

    async def _take(self, directory: Path) -> None:
        fleet = self._core.fleet
        began = fleet.clock.now()
        # The revision keeps the name apart from those of any other history, and orders the files whatever the clock.
        path = directory / f"registry-{timestamp(began):%Y%m%dT%H%M%SZ}-{fleet.revision}.backup"
        key = self._core.sealer.key

        def write(connection: Connection) -> Header:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(path) as output:
                return write_snapshot(fleet.database, key, output, connection)

        header = await fleet.database.read(write, seconds=None)
        await fleet.write(lambda tx: tx.put(BACKUP, _LAST, BackupRecord(taken_at=began)))
        log.info("took a scheduled backup", file=str(path))
        await asyncio.to_thread(_prune, path, header.registry, self._settings.backup_keep)


def _prune(newest: Path, registry: str | None, keep: int) -> None:
    """Only this registry's scheduled backups count, so an empty one that took its place cannot push them out."""
    revisions = {
        path: int(match[1])
        for path in newest.parent.iterdir()
        if (match := _NAME.fullmatch(path.name)) and path != newest and registry_of(path) == registry
    }
    for path in sorted(revisions, key=revisions.__getitem__, reverse=True)[keep - 1 :]:
        path.unlink(missing_ok=True)
