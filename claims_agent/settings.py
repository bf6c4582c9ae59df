"""What the flags say, checked before anything is changed."""

import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import httpx

from claims_agent.errors import AgentError
from claims_agent.membership.state import State
from registry.schema.base import quote
from registry.schema.documents import load_yaml_documents
from registry.schema.errors import Invalid
from registry.schema.trust import JoinTokenText

DEFAULT_NAMESPACE = "cluster-registry"
DEFAULT_KEY_DAYS = 90.0
FEATURES = ("work", "services")


@dataclass(frozen=True)
class Settings:
    namespace: str = DEFAULT_NAMESPACE
    registry: str | None = None
    extra_ca: str | None = None

    def registry_url(self, state: State) -> str:
        url = self.registry or state.registry
        if url is None:
            raise AgentError("this cluster has no registry yet: give its URL in --registry")
        return url


@dataclass(frozen=True)
class RunSettings(Settings):
    join_token: JoinTokenText | None = field(default=None, repr=False)
    join_token_file: Path | None = None
    name: str | None = None
    features: tuple[str, ...] = ()
    key_days: float = DEFAULT_KEY_DAYS

    def token(self) -> JoinTokenText | None:
        """The file is read each time, and may be missing: a member needs no token, and may later be given one."""
        if self.join_token or not (self.join_token_file and self.join_token_file.exists()):
            return self.join_token
        try:
            # As YAML, which takes care of byte order marks, UTF-16 and quotes.
            texts = load_yaml_documents(self.join_token_file.read_bytes())
            return JoinTokenText.parse(" ".join(map(str, texts))) if texts else None
        except OSError as error:
            raise AgentError(f"cannot read --join-token-file: {error}") from None
        except (Invalid, ValueError):
            raise AgentError(f"{self.join_token_file} must hold one join token, from 'crj1.' on, and no more") from None

    def without_token(self) -> Self:
        return replace(self, join_token=None, join_token_file=None)

    def unused_token(self, state: State) -> JoinTokenText | None:
        token = self.token()
        return None if token and token.id in state.used_tokens else token

    def missing_token(self, state: State) -> AgentError:
        if state.departure == "Left":
            return AgentError("this cluster left its registry: to join again, give a join token that it has not used")
        if self.token():
            return AgentError("this cluster has already used this join token: give a new one")
        if self.join_token_file:
            return AgentError(f"this cluster has not joined yet, and {self.join_token_file} is missing or empty")
        return AgentError(
            "this cluster has not joined yet: give --join-token-file or --join-token; "
            "if it has lost its Secret, ask for a rejoin token"
        )


def parse_url(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("https", "http") or not url.host or url.userinfo or url.query or (url.port or 0) > 65535:
        raise ValueError("give a URL with no user or query, such as https://registry.example.com:8443")
    return str(url).rstrip("/")


def parse_features(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.replace(",", " ").split()))
    for name in names:
        if name not in FEATURES:
            raise ValueError(f"{quote(name)} is not a feature: choose from {', '.join(FEATURES)}")
    return names


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{quote(text)} is not an address: use HOST:PORT or :PORT")
    return host.strip("[]"), int(port)


def read_ca(path: str) -> str:
    try:
        # PEM is ASCII; whatever else the file holds, such as a byte order mark or a comment, is no part of it.
        pem = Path(path).read_bytes().decode("ascii", errors="ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{path} holds no PEM certificate as ASCII or UTF-8 text") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return pem
