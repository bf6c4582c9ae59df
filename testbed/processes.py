"""Child processes that log to a file and never outlive their parent, and the waiting that they need."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from testbed.leftovers import tell_reaper
from testbed.tools import CHECKOUT

T = TypeVar("T")
Argument = str | Path

TIMEOUT = 120.0


class Process:
    """A command in a process group of its own. It can be started again after it has ended; the log carries on."""

    def __init__(
        self, command: Sequence[Argument], log: Path, *, env: Mapping[str, str] | None = None, user: str | None = None
    ) -> None:
        self.command = [str(argument) for argument in command]
        self.log = log
        self.env = dict(env or {})
        self._user = user
        self._child: subprocess.Popen[bytes] | None = None
        self._group: int | None = None

    @property
    def pid(self) -> int:
        assert self._child, "not started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def launch(self) -> Self:
        """Start without waiting for readiness."""
        assert not self.running, "already running"
        self.kill()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log.parent,
                env=os.environ | self.env,
                user=self._user,
                start_new_session=True,
            )
        self._group = self._child.pid
        tell_reaper(f"+{self._group}")
        return self

    def ready(self) -> bool:
        return True

    def wait_ready(self) -> Self:
        self.wait_until(self.ready, f"{self.log.stem} to be ready")
        return self

    def start(self) -> Self:
        try:
            return self.launch().wait_ready()
        except BaseException:
            self.kill()
            raise

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Ask the process to end, and fail if it will not."""
        try:
            if self.running:
                self.send_signal(how)
                self.wait()
        finally:
            self.kill()

    def kill(self) -> None:
        """End the process and its children at once, as a crash would."""
        if self._child and self._group:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGKILL)
            self._child.wait()
            tell_reaper(f"-{self._group}")
            self._group = None

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def close(self) -> None:
        """End the process for good."""
        self.kill()

    def send_signal(self, which: signal.Signals) -> None:
        assert self._child, "not started"
        self._child.send_signal(which)

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Wait for the process to end by itself, and give its exit status."""
        assert self._child, "not started"
        wait_until(lambda: not self.running, f"{self.log.stem} to exit", timeout, logs=[self])
        return self._child.wait()

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
        """Like `wait_until`, but fails as soon as this process has exited."""

        def check() -> T | None:
            result = condition()
            if not result and not self.running:
                raise ChildProcessError(f"exit status {self.wait()} while waiting for {what}\n{self.tail()}")
            return result

        return wait_until(check, what, timeout, logs=[self])

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def tail(self, lines: int = 30) -> str:
        return "\n".join([f"--- {self.log}", *self.output().splitlines()[-lines:]])

    def __enter__(self) -> Self:
        return self if self._child else self.start()

    def __exit__(self, *_: object) -> None:
        self.close()


def wait_until(
    condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT, *, logs: Sequence[Process] = ()
) -> T:
    """Poll until the condition gives something true, and return that. A timeout shows the ends of the given logs."""
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        if waited > timeout:
            raise TimeoutError("\n".join([f"waited {timeout:g} s for {what}", *(each.tail() for each in logs)]))
        time.sleep(min(0.02 + waited / 10, 0.25))
    return result


def run(
    *command: Argument,
    stdin: str = "",
    check: bool = True,
    env: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end. A failure raises with what the command printed."""
    result = subprocess.run(
        command, input=stdin, env=os.environ | dict(env or {}), capture_output=True, text=True, timeout=timeout
    )
    if check and result.returncode:
        raise ChildProcessError(f"{command[0]} exited with {result.returncode}\n{result.stdout}{result.stderr}")
    return result


def checkout_env() -> dict[str, str]:
    """The variables that make a child interpreter run this checkout's code, compiled once for all children."""
    return {"PYTHONPATH": str(CHECKOUT), "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": ""}
