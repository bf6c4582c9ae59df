"""Linux namespaces: making them, and running commands in them from outside.

Each set of namespaces is held by an `unshare` process. When that ends, the kernel ends every process inside.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.lab.debian import programs_env
from testbed.processes import TIMEOUT, Argument, Process, run

UNSHARE = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# Process 1 inherits every orphan. With SIGCHLD ignored, the kernel clears away those that end.
INIT = ("env", "--ignore-signal=CHLD", "sleep", "infinity")
_USERS = "0 0 65536"  # Pods run as users other than root, and only root may map more than one.


def why_unavailable() -> str | None:
    """Why this machine cannot run the lab, or None if it can."""
    if os.geteuid() != 0:
        return "the lab needs root, to map user ids into its namespaces"
    if missing := [name for name in ("apt-get", "unshare", "nsenter") if not shutil.which(name)]:
        return f"the lab needs Debian's tools, and this machine lacks {', '.join(missing)}"
    trial = run("unshare", "--map-root-user", *UNSHARE, "--net", "true", check=False)
    return f"the lab needs namespaces: {trial.stderr.strip()}" if trial.returncode else None


@dataclass(frozen=True)
class Shell:
    """Runs commands in some namespaces, which the command `enter` leads into."""

    enter: Sequence[str]

    def run(
        self,
        *command: Argument,
        stdin: str = "",
        check: bool = True,
        env: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> subprocess.CompletedProcess[str]:
        env = programs_env() | dict(env or {})
        return run(*self.enter, *command, stdin=stdin, check=check, env=env, timeout=timeout)

    def script(self, text: str) -> None:
        self.run("sh", "-ec", text)

    def spawn(self, *command: Argument, log: Path, env: Mapping[str, str] | None = None) -> None:
        """Start a command that lasts as long as the namespaces do, whatever becomes of this process."""
        self.run("sh", "-c", f'setsid --fork "$@" </dev/null >>{shlex.quote(str(log))} 2>&1', "sh", *command, env=env)

    def inside(self, holder: int, *kinds: str) -> "Shell":
        """A shell in the mount and PID namespaces of an `unshare` process, and in its others of these kinds."""
        pid = f"--pid=/proc/{holder}/ns/pid_for_children"
        return Shell([*self.enter, "nsenter", f"--target={holder}", "--mount", pid, *(f"--{kind}" for kind in kinds)])


HOST = Shell(())


class Sandbox(Process):
    """New user, mount and PID namespaces, and unless `online` a network with no way out."""

    def __init__(self, log: Path, *, online: bool = False) -> None:
        self._kinds = ["user"] if online else ["user", "net"]
        once_mapped = 'until grep -q . /proc/self/uid_map; do sleep 0.05; done; exec "$@"'
        announce = 'echo ready; exec "$@"'
        outer = ["unshare", *(f"--{kind}" for kind in self._kinds), "sh", "-c", once_mapped, "sh"]
        log.unlink(missing_ok=True)
        super().__init__([*outer, *UNSHARE, "sh", "-c", announce, "sh", *INIT], log)

    def ready(self) -> bool:
        process = Path(f"/proc/{self.pid}")
        if self.running and not (process / "uid_map").read_text():  # Empty once the user namespace is made.
            (process / "gid_map").write_text(_USERS)
            (process / "uid_map").write_text(_USERS)
        return "ready" in self.output()

    @property
    def shell(self) -> Shell:
        return HOST.inside(self.pid, *self._kinds)
