"""`cluster-registry serve` from this checkout, as a child process."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx

from testbed.http import answers, checked, connect
from testbed.ports import free_port
from testbed.processes import Argument, Process, checkout_env, run

COMMAND = (sys.executable, "-m", "registry")


class RegistryProcess(Process):
    """Keeps its port and its data across stop, kill and start. Replicas may be given one directory."""

    def __init__(
        self,
        directory: Path,
        *,
        lease_seconds: float | None = None,
        database_url: str | None = None,
        flags: Sequence[Argument] = (),
        env: Mapping[str, str] | None = None,
        port: int | None = None,
    ) -> None:
        self.data_dir = directory / "data"
        self.ca_file = self.data_dir / "ca.crt"
        self.port = port or free_port()
        self.url = f"{'http' if '--plain-http' in flags else 'https'}://127.0.0.1:{self.port}"
        command = [*COMMAND, "serve", f"--data-dir={self.data_dir}", f"--listen=127.0.0.1:{self.port}", *flags]
        if lease_seconds:
            command.append(f"--lease-seconds={lease_seconds:g}")
        if database_url:
            command.append(f"--database-url={database_url}")
        super().__init__(command, directory / f"registry-{self.port}.log", env=checkout_env() | dict(env or {}))

    @property
    def admin_token(self) -> str:
        return (self.data_dir / "admin.token").read_text().strip()

    @cached_property
    def http(self) -> httpx.Client:
        """A client that acts as the administrator."""
        return self.client(self.admin_token)

    def client(self, token: str | None = None) -> httpx.Client:
        return connect(self.url, self.ca_file, token)

    def ready(self) -> bool:
        return answers(f"{self.url}/readyz", self.ca_file)

    def join_token(self, **body: object) -> str:
        """A new join token. The keywords are the request's fields, such as `autoApprove=True`."""
        return str(checked(self.http.post("/v1/join-tokens", json=body)).json()["token"])

    def cluster(self, name: str) -> dict[str, Any] | None:
        response = self.http.get(f"/v1/clusters/{name}")
        return None if response.status_code == 404 else dict(checked(response).json())

    def wait_for_cluster(self, name: str, **fields: object) -> dict[str, Any]:
        """Wait until the cluster exists and has these fields, such as `health="Ready"`."""

        def matching() -> dict[str, Any] | None:
            cluster = self.cluster(name)
            return cluster if cluster and fields.items() <= cluster.items() else None

        return self.wait_until(matching, f"cluster {name} with {fields}")

    @property
    def cli_env(self) -> dict[str, str]:
        return checkout_env() | {
            "CLUSTER_REGISTRY_URL": self.url,
            "CLUSTER_REGISTRY_TOKEN": self.admin_token,
            "CLUSTER_REGISTRY_CA_FILE": str(self.ca_file),
        }

    def cli(self, *arguments: Argument, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run a `cluster-registry` command against this registry, as the administrator."""
        return run(*COMMAND, *arguments, stdin=stdin, check=check, env=self.cli_env)

    def kill(self) -> None:
        super().kill()
        # The next start may bring another CA or admin token.
        if client := vars(self).pop("http", None):
            client.close()
