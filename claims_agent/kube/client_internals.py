"""Every use of the undocumented parts of the `kubernetes` client and of urllib3's pool.

pyproject.toml has an upper bound on both. Before raising one, check this module and run tests/agent/test_kubeconfig.py.
"""

import copy
import ssl
from pathlib import Path
from typing import Any, Self

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader, KubeConfigMerger


class KubeconfigContext:
    """One context of a kubeconfig. Unlike `load_kube_config`, it lets the caller edit the user before it is loaded."""

    def __init__(self, kubeconfig: ConfigNode, name: str | None) -> None:
        self._loader = KubeConfigLoader(kubeconfig, name, config_base_path=None)
        context = self._loader.current_context["context"]
        cluster = kubeconfig["clusters"].get_with_name(context["cluster"])["cluster"]
        has_user = context.get("user") and kubeconfig.safe_get("users")
        user = kubeconfig["users"].get_with_name(context["user"], safe=True) if has_user else None
        self.name: str = self._loader.current_context["name"]
        self.cluster: dict[str, Any] = cluster.value
        self.user: dict[str, Any] = user["user"].value if user else {}
        """Changes to it affect `load_into`, and are never written to a file."""
        self.directory = Path(cluster.path).absolute().parent if cluster.path else None
        """The directory of the file that defines the cluster."""

    @classmethod
    def from_files(cls, paths: str, name: str | None) -> Self:
        """Merge the files in `paths`, a list as in $KUBECONFIG. With no name, use the current context."""
        files = KubeConfigMerger(paths)
        if files.config is None:
            raise ConfigException("Invalid kube-config file. No configuration found.")
        # Of several files, the client would take the last one's current context. kubectl takes the first.
        current = (each.get("current-context") for each in files.config_files.values())
        return cls(files.config, name or next(filter(None, current), None))

    @classmethod
    def from_dict(cls, kubeconfig: dict[str, Any]) -> Self:
        return cls(ConfigNode("kube-config", copy.deepcopy(kubeconfig)), None)

    def load_into(self, configuration: Configuration) -> None:
        self._loader.load_and_set(configuration)
        # The client would reload credentials before each request near a token's expiry. We reload after a 401.
        configuration.refresh_api_key_hook = None


def connection_pool(configuration: Configuration, tls: ssl.SSLContext | None) -> urllib3.PoolManager:
    """The pool that the client builds for this configuration. `tls`, if given, replaces its certificate settings."""
    pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    if tls:
        pool.connection_pool_kw.update(ssl_context=tls, ca_certs=None, cert_file=None, key_file=None)
    return pool
