"""Sends requests to the API server over the official client's connection pool, and reloads rotated credentials."""

import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

import structlog
import urllib3
from kubernetes.client import Configuration

from claims_agent.errors import AgentError, KubeError
from claims_agent.kube.client_internals import connection_pool

_CONNECT_SECONDS = 5.0
_POOL_SIZE = 16

log = structlog.get_logger()


class Transport:
    """Thread-safe. `load` is called again after a 401 or a TLS failure, because tokens and CAs rotate."""

    def __init__(self, load: Callable[[], Configuration]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self.client = ApiServerClient(load())

    def send(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> urllib3.BaseHTTPResponse:
        """Return the response, with its body unread."""
        client = self.client
        try:
            response = client.send(method, target, body, headers, timeout)
        except urllib3.exceptions.SSLError:
            with suppress(KubeError):
                self._reload(client)
            raise
        if response.status != 401:
            return response
        response.drain_conn()
        self._reload(client)
        return self.client.send(method, target, body, headers, timeout)

    def _reload(self, failed: "ApiServerClient") -> None:
        with self._lock:
            if self.client is not failed:  # Another thread has already reloaded.
                return
            try:
                client = ApiServerClient(self._load())
            except AgentError as error:
                raise KubeError(401, str(error)) from None
            if client.host != failed.host:
                raise KubeError(401, "the kubeconfig now names another API server; restart the agent to use it")
            self.client = client


class ApiServerClient:
    """One loaded configuration, and the connections made with it."""

    def __init__(self, configuration: Configuration) -> None:
        self.host: str = configuration.host
        self.configuration = configuration
        configuration.connection_pool_maxsize = _POOL_SIZE
        self._pool = connection_pool(configuration, _tls(configuration) if configuration.verify_ssl else None)
        if not configuration.verify_ssl:
            log.warning("the kubeconfig turns off the check of the API server's certificate", server=self.host)
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)  # One warning is enough.

    def credentials(self) -> dict[str, str]:
        """As headers. A client certificate is in `tls`."""
        return {auth["key"]: auth["value"].strip() for auth in self.configuration.auth_settings().values()}

    def tls(self) -> ssl.SSLContext:
        """For connections outside the pool."""
        tls = _tls(self.configuration)
        if not self.configuration.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        return tls

    def send(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> urllib3.BaseHTTPResponse:
        return self._pool.urlopen(
            method,
            self.host + target,
            body=body,
            headers={"User-Agent": "claims-agent", **self.credentials(), **headers},
            timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
            retries=False,
            redirect=False,
            preload_content=False,
        )


def _tls(configuration: Configuration) -> ssl.SSLContext:
    try:
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    except OSError as error:
        raise AgentError(f"cannot use the certificates for the API server: {error}") from None
    # Older clusters' certificates lack the key identifiers that Python 3.13 demands. All else is still checked.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls
