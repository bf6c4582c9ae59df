"""Scheduled backups, which the leader takes, and the metrics of their age.

The time of the last one is stored in the database, so that every replica reports it and a restart keeps the schedule.
"""

import asyncio
import errno
import math
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import structlog
from prometheus_client import Gauge
from sqlalchemy import Connection

from registry.core import Core
from registry.fleet.view import Kind, Record
from registry.metrics import PREFIX
from registry.schema.base import timestamp
from registry.schema.errors import Refusal
from registry.server.backups import registry_in, registry_of, write_snapshot
from registry.server.settings import Settings
from registry.store.backup_file import Header
from registry.store.files import replacing

_NAME = re.compile(r"registry-\d{8}T\d{6}Z-(\d+)\.backup")
_CHECK_SECONDS = 60
_ABANDONED_SECONDS = 600
_KEPT_ON_A_FULL_VOLUME = 2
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
            _remove_unfinished(directory)
            with replacing(path) as output:
                return write_snapshot(fleet.database, key, output, connection)

        try:
            header = await fleet.database.read(write, seconds=None)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                await asyncio.to_thread(_make_room, directory, await fleet.database.read(registry_in))
            raise
        await fleet.write(lambda tx: tx.put(BACKUP, _LAST, BackupRecord(taken_at=began)))
        log.info("took a scheduled backup", file=str(path))
        await asyncio.to_thread(_prune, path, header.registry, self._settings.backup_keep)


def _backups_of(registry: str | None, directory: Path) -> list[Path]:
    """Newest first. Only this registry's count, so an empty one that took its place cannot push them out."""
    revisions = {
        path: int(match[1])
        for path in directory.iterdir()
        if (match := _NAME.fullmatch(path.name)) and registry_of(path) == registry
    }
    return sorted(revisions, key=revisions.__getitem__, reverse=True)


def _prune(newest: Path, registry: str | None, keep: int) -> None:
    earlier = [path for path in _backups_of(registry, newest.parent) if path != newest]
    for path in earlier[keep - 1 :]:
        path.unlink(missing_ok=True)


def _make_room(directory: Path, registry: str | None) -> None:
    """One goes for each attempt, so that no more go than the next backup needs."""
    if spare := _backups_of(registry, directory)[_KEPT_ON_A_FULL_VOLUME:]:
        spare[-1].unlink(missing_ok=True)
        log.warning("deleted the oldest backup early, since the volume is full", file=str(spare[-1]))


def _remove_unfinished(directory: Path) -> None:
    """What `replacing` leaves when its process is killed. A recent one may be another process's, and in use."""
    for scratch in directory.glob(".registry-*.backup.*"):
        with suppress(OSError):  # It has just been finished, or is not ours to delete.
            written_at = max(each.stat().st_mtime for each in (scratch, *scratch.iterdir()))
            if time.time() - written_at > _ABANDONED_SECONDS:
                shutil.rmtree(scratch)
