"""An agent's connection to its registry. It trusts only the CAs of a bundle that the pinned root key has signed."""

import ssl
import threading
from collections.abc import Mapping
from typing import Any, TypeVar

import httpx

from registry.client.agent_proxy import proxy_for
from registry.client.errors import RegistryError, RegistryUnreachable, raise_for_problem, unexpected_reply
from registry.schema.base import Model
from registry.schema.errors import ApiError
from registry.schema.limits import MAX_BODY_BYTES
from registry.schema.trust import Trust, TrustBundle

TIMEOUT_SECONDS = 10.0
_LIMITS = httpx.Limits(keepalive_expiry=120)

ReplyT = TypeVar("ReplyT", bound=Model)


class Anchor(Model):
    """The trust anchor: the pinned root key's thumbprint and the last verified CAs. It is kept across restarts."""

    pin: str
    trust: Trust | None = None


class UntrustedRegistry(RegistryError):
    """The server did not prove to be the pinned registry. The codes: PinMismatch, BadBundle and StaleBundle."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(0, code, detail)


def advance(anchor: Anchor, bundle: bytes) -> Anchor:
    """The anchor, updated from a trust bundle. Raises unless the bundle's signatures chain to the pinned root."""
    try:
        trust, pin = TrustBundle.model_validate_json(bundle).verify(anchor.pin)
    except ValueError:
        raise UntrustedRegistry("BadBundle", "the server's reply is not a registry's trust bundle") from None
    except ApiError as error:
        code = "PinMismatch" if error.code == "PinMismatch" else "BadBundle"
        raise UntrustedRegistry(code, f"the trust bundle was refused: {error.detail}") from None
    if anchor.trust and trust.issued_at < anchor.trust.issued_at:
        raise UntrustedRegistry("StaleBundle", "the trust bundle is older than the one already held")
    return Anchor(pin=pin, trust=trust)


def read_reply(response: httpx.Response, model: type[ReplyT]) -> ReplyT:
    try:
        return model.model_validate_json(response.content)
    except ValueError:
        raise unexpected_reply(response) from None


class AgentConnection:
    """Safe to share between threads. `extra_ca` is PEM, such as an intercepting proxy's CA."""

    def __init__(self, url: str, anchor: Anchor, extra_ca: str | None = None) -> None:
        self.url = url.rstrip("/")
        self.anchor = anchor
        self._extra_ca = extra_ca
        self._lock = threading.Lock()
        self._http = self._client(self._tls(anchor.trust))

    def refresh_trust(self) -> None:
        bundle = self._fetch_bundle()
        with self._lock:
            anchor = advance(self.anchor, bundle)
            if anchor != self.anchor:
                # The old client is dropped, not closed: other threads may be in the middle of a call.
                self.anchor, self._http = anchor, self._client(self._tls(anchor.trust))

    def request(
        self,
        method: str,
        path: str,
        body: Model | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        token: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> httpx.Response:
        """A successful reply. Raises `RegistryError` otherwise."""
        if self.anchor.trust is None:
            self.refresh_trust()
        headers = {"Content-Type": "application/json"} if body else {}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        timeouts = httpx.Timeout(timeout, connect=min(timeout, TIMEOUT_SECONDS))
        request = self._http.build_request(
            method, self.url + path, content=body.encode() if body else None, params=params, headers=headers,
            timeout=timeouts,
        )  # fmt: skip
        try:
            response = self._send(request)
        except httpx.RequestError as error:
            unreachable = RegistryUnreachable.because(error)
            if _is_certificate_error(error):
                advice = "check the URL's host name; behind a proxy that intercepts TLS, give its CA in --ca-file"
                unreachable = RegistryUnreachable(f"{unreachable.detail}; {advice}")
            raise unreachable from None
        raise_for_problem(response)
        return response

    def async_client(self, token: str) -> httpx.AsyncClient:
        """A client with the same proxy and the trust of this moment, for a connection that the caller keeps."""
        return httpx.AsyncClient(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"},
            verify=self._tls(self.anchor.trust),
            proxy=self._proxy(),
            trust_env=False,
            timeout=TIMEOUT_SECONDS,
        )

    def close(self) -> None:
        self._http.close()

    def _send(self, request: httpx.Request) -> httpx.Response:
        try:
            return self._http.send(request)
        except httpx.ConnectError as error:
            if not _is_certificate_error(error):
                raise
        self.refresh_trust()
        return self._http.send(request)

    def _fetch_bundle(self) -> bytes:
        """TLS is unverified here, so send no credential, limit the size of the reply, and trust no error body."""
        unsafe_tls = httpx.create_ssl_context(verify=False)
        url, bundle = f"{self.url}/v1/trust-bundle", b""
        try:
            with (
                self._client(unsafe_tls) as http,
                http.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response,
            ):
                if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
                    raise RegistryUnreachable(f"{url} answered {response.status_code}")
                if not response.is_success:
                    raise UntrustedRegistry("BadBundle", f"{url} answered {response.status_code}, unlike a registry")
                for chunk in response.iter_raw():
                    bundle += chunk
                    if len(bundle) > MAX_BODY_BYTES:
                        raise UntrustedRegistry("BadBundle", f"{url} sent more than a trust bundle can hold")
        except httpx.RequestError as error:
            raise RegistryUnreachable.because(error) from None
        return bundle

    def _tls(self, trust: Trust | None) -> ssl.SSLContext:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if trust and trust.system_roots:
            tls.load_default_certs()
        for pem in filter(None, [*(trust.certificates if trust else []), self._extra_ca]):
            tls.load_verify_locations(cadata=pem)
        return tls

    def _client(self, tls: ssl.SSLContext) -> httpx.Client:
        return httpx.Client(verify=tls, proxy=self._proxy(), trust_env=False, timeout=TIMEOUT_SECONDS, limits=_LIMITS)

    def _proxy(self) -> httpx.Proxy | None:
        """Read here, not by httpx, so that a proxy which itself speaks TLS is trusted by the extra CA."""
        try:
            proxy = proxy_for(self.url)
        except ValueError as error:
            raise RegistryUnreachable(f"cannot reach {self.url}: {error}") from None
        if proxy and proxy.url.scheme == "https":
            tls = self._tls(Trust(certificates=[], system_roots=True, issued_at=0))
            return httpx.Proxy(proxy.url, auth=proxy.auth, ssl_context=tls)
        return proxy


def _is_certificate_error(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
