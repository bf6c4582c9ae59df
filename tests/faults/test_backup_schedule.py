"""The backups that `serve` takes by itself."""

import errno
import math
import os
import shutil

from registry.cli.main import run
from registry.server import backup_schedule
from testbed.processes import wait_until


def metric(api, name):
    return api.core.metrics.get_sample_value(f"cluster_registry_backup_{name}_seconds")


def test_backups_are_taken_on_time_and_only_a_registrys_own_are_deleted(serve, tmp_path, capsys):
    directory = tmp_path / "backups"
    settings = {"backup_dir": directory, "backup_interval_seconds": 1, "backup_keep": 2}

    def next_backup(api):
        earlier = set(directory.glob("*.backup"))
        api.pass_time(1)
        wait_until(lambda: metric(api, "age") == 0, "a backup")
        [new] = set(directory.glob("*.backup")) - earlier
        return new

    directory.touch()
    api = serve(**settings)
    wait_until(lambda: "a scheduled backup failed" in "".join(capsys.readouterr()), "the failure to be logged")
    assert (metric(api, "age"), metric(api, "interval")) == (math.inf, 1)
    directory.unlink()
    wait_until(lambda: metric(api, "age") == 0, "the first backup")
    [first] = directory.iterdir()
    kept = {shutil.copy(first, directory / "before-the-upgrade.backup"), next_backup(api), newest := next_backup(api)}
    wait_until(lambda: set(directory.iterdir()) == kept, "the oldest to go")
    api.restart()
    assert metric(api, "age") == 0
    api.stop()

    other = serve(tmp_path / "other", **settings | {"backup_keep": 1})
    wait_until(lambda: metric(other, "age") == 0, "its first backup")
    kept.add(next_backup(other))
    wait_until(lambda: set(directory.iterdir()) == kept, "its own to go")
    assert run(["restore", str(newest), f"--data-dir={api.settings.data_dir}", "--force"]) == 0


def test_a_full_volume_gives_up_abandoned_files_and_the_oldest_backups_but_never_the_last_two(
    serve, tmp_path, monkeypatch
):
    directory, room, attempts, write = tmp_path / "backups", [10], [], backup_schedule.write_snapshot

    def write_if_there_is_room(*arguments):
        attempts.append(1)
        if len(backups()) >= room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(*arguments)

    def backups():
        return sorted(directory.glob("*.backup"))

    def next_backup():
        api.pass_time(1)
        wait_until(lambda: metric(api, "age") == 0, "a backup")

    abandoned, in_use = (directory / f".registry-20260101T000000Z-{n}.backup.x" for n in (1, 2))
    for scratch in (abandoned, in_use):
        scratch.mkdir(parents=True)
        (scratch / "part").touch()
        os.utime(scratch, (0, 0))
    os.utime(abandoned / "part", (0, 0))
    monkeypatch.setattr(backup_schedule, "write_snapshot", write_if_there_is_room)
    api = serve(backup_dir=directory, backup_interval_seconds=1)
    wait_until(lambda: metric(api, "age") == 0, "the first backup")
    assert (abandoned.exists(), in_use.exists()) == (False, True)

    for _ in range(3):
        next_backup()
    before, room[0] = backups(), 4
    next_backup()
    assert (backups()[:3], len(backups())) == (before[1:], 4)

    before, room[0], attempts[:] = backups(), 0, []
    api.pass_time(1)
    wait_until(lambda: len(attempts) > 3, "more attempts than there are backups to spare")
    assert backups() == before[2:]
