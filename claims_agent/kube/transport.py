"""Requests to the API server. The official client supplies the configuration, credentials and connection pool."""

import os
import ssl
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

import urllib3
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config.incluster_config import SERVICE_HOST_ENV_NAME

from claims_agent.errors import AgentError
from claims_agent.kube.errors import KubeError

_CONNECT_SECONDS = 5.0
_POOL_SIZE = 16


def load_configuration(kubeconfig: Path | None, context: str | None = None) -> Configuration:
    """From the file given, else from $KUBECONFIG, else from the pod's service account, else from ~/.kube/config."""
    configuration = Configuration()
    path = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
    in_cluster = not path and SERVICE_HOST_ENV_NAME in os.environ
    if kubeconfig and not kubeconfig.is_file():
        raise AgentError(f"the kubeconfig {kubeconfig} is not a file")
    try:
        if in_cluster:
            config.load_incluster_config(configuration)
            configuration.proxy = None  # A proxy is for the way out; a pod's own API server is never behind it.
        else:
            config.load_kube_config(path, context, configuration, persist_config=False)
    except Exception as error:  # The loader lets through whatever a malformed file causes.
        source = "the pod's service account" if in_cluster else f"the kubeconfig {path or '~/.kube/config'}"
        # A YAML error quotes the line, which may hold a credential.
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        raise AgentError(f"cannot use {source}: {cause}; give a working one in --kubeconfig") from None
    return configuration


class Transport:
    """Safe to share between threads. `load` is called again after a 401, since credentials on disk are rotated."""

    def __init__(self, load: Callable[[], Configuration]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._configuration = load()
        self._pool = _open_pool(self._configuration)

    def send(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> urllib3.BaseHTTPResponse:
        """The reply, with its body unread."""
        response = self._send(method, target, body, headers, timeout)
        if response.status == 401:
            response.drain_conn()
            self._reload()
            response = self._send(method, target, body, headers, timeout)
        return response

    def _send(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> urllib3.BaseHTTPResponse:
        with self._lock:
            credentials = {auth["key"]: auth["value"].strip() for auth in self._configuration.auth_settings().values()}
        return self._pool.urlopen(
            method,
            self._configuration.host + target,
            body=body,
            headers={"User-Agent": "claims-agent", **credentials, **headers},
            timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
            retries=False,
            redirect=False,
            preload_content=False,
        )

    def _reload(self) -> None:
        with self._lock:
            try:
                configuration = self._load()
                if configuration.host != self._configuration.host:
                    raise AgentError("the kubeconfig now names another API server; restart the agent to use it")
                self._configuration, self._pool = configuration, _open_pool(configuration)
            except AgentError as error:
                raise KubeError(401, str(error)) from None


def _open_pool(configuration: Configuration) -> urllib3.PoolManager:
    configuration.connection_pool_maxsize = _POOL_SIZE
    pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    if configuration.verify_ssl:
        try:
            tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
            if configuration.cert_file:
                tls.load_cert_chain(configuration.cert_file, configuration.key_file)
        except OSError as error:
            raise AgentError(f"cannot use the certificates for the API server: {error}") from None
        # Older clusters' certificates lack the key identifiers that Python 3.13 demands. All else is still checked.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        pool.connection_pool_kw.update(ssl_context=tls, ca_certs=None, cert_file=None, key_file=None)
    return pool
