"""A kubeconfig's exec plugin either gives a credential in time or fails with its cause.

The official client runs it, and has a setting for neither.
"""

import logging
import subprocess
from types import SimpleNamespace
from typing import Any

from kubernetes.config import ConfigException, exec_provider

PLUGIN_SECONDS = 60.0


class _Plugin(subprocess.Popen[str]):
    def __init__(self, command: list[str], **options: Any) -> None:
        super().__init__(command, **options)
        self._program = command[0]

    def communicate(self, input: str | None = None, timeout: float | None = None) -> tuple[str, str]:
        """In a terminal it has no limit, as it may be waiting for someone to sign in, and its errors go there."""
        with self:
            try:
                output, errors = super().communicate(input, PLUGIN_SECONDS if self.stderr else timeout)
            except subprocess.TimeoutExpired:
                self.kill()
                raise ConfigException(f"exec plugin {self._program} gave no answer in {PLUGIN_SECONDS:g} s") from None
        return output, errors or ""


def _raise_failure(record: logging.LogRecord) -> bool:
    """The client only logs that a plugin failed, and goes on as nobody: that gets 403s, and never a reload."""
    if record.funcName == "_load_from_exec_plugin":
        raise ConfigException(record.getMessage())
    return True


def supervise_plugins() -> None:
    exec_provider.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": _Plugin})
    logging.getLogger().addFilter(_raise_failure)
