"""The backups that `serve` takes by itself."""

import math
import shutil

from registry.cli.main import run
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
