"""The agent's settings. Each is declared once, here, with its flag, help, default and parser.

`main.py` builds the command line from these fields. The flag `--some-name` can also be given in the environment, as
`CLAIMS_AGENT_SOME_NAME`. All values are checked before the agent changes anything.
"""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import httpx

from claims_agent.errors import AgentError
from claims_agent.state import State
from registry.schema.base import quote
from registry.schema.documents import load_yaml_documents
from registry.schema.errors import Invalid
from registry.schema.limits import MIB
from registry.schema.names import check_dns_label
from registry.schema.trust import JoinTokenText

FEATURES = ("work", "services", "gateway")
"""Each is a package that `features.py` runs."""
WORKLOAD_IDENTITY = "workload-identity"
"""It only adds to the report, and must be in the first one, or each restart would withdraw the keys for a moment."""
_CHOICES = (*FEATURES, WORKLOAD_IDENTITY)


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def parse_url(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("https", "http") or not url.host or url.userinfo or url.query or (url.port or 0) > 65535:
        raise ValueError("give a URL with no user or query, such as https://registry.example.com:8443")
    return str(url.copy_with(fragment=None)).rstrip("/")


def parse_features(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.replace(",", " ").split()))
    for name in names:
        if name not in _CHOICES:
            raise ValueError(f"{quote(name)} is not a feature: choose from {', '.join(_CHOICES)}")
    return names


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{quote(text)} is not an address: use HOST:PORT or :PORT")
    return host.strip("[]"), int(port)


def parse_token_path(text: str) -> Path:
    if text.startswith("crj1."):  # Refused here, because later errors would print it as a file name.
        raise ValueError("this is the token itself: give the file that holds it, or use --join-token")
    return Path("/dev/stdin" if text == "-" else text).expanduser()


def read_token(path: Path) -> JoinTokenText | None:
    """Read a join token from a file. Returns None if the file is empty."""
    content = _read(path)
    try:
        # As YAML, which takes care of byte order marks, UTF-16, quotes and comments.
        texts = load_yaml_documents(content)
        return JoinTokenText.parse(" ".join(map(str, texts))) if texts else None
    except (Invalid, ValueError):
        raise ValueError(f"{path} must hold one join token, from 'crj1.' on, and no more") from None


def read_ca(path: str) -> str:
    # PEM is ASCII; whatever else the file holds, such as a byte order mark or a comment, is no part of it.
    pem = _read(Path(path).expanduser()).decode("ascii", errors="ignore")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{path} holds no PEM certificate as ASCII or UTF-8 text") from None
    return pem


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MIB + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MIB:
        raise ValueError(f"{path} is larger than 1 MiB")
    return content


def _check_positive(number: float) -> float:
    if not number > 0:
        raise ValueError("must be above 0")
    return number


@dataclass(frozen=True)
class Flag:
    name: str
    help: str
    metavar: str | None = None
    parse: Callable[[Any], object] | None = None
    """Turns the flag's value into the setting's, or raises `ValueError` with the cause."""
    type: object = str | None
    """What the command line converts the text to, before `parse`."""


@dataclass(frozen=True)
class Settings:
    """The settings that every command has."""

    registry: Annotated[
        str | None, Flag("registry", "The registry. Default: the one that the cluster joined.", "URL", parse_url)
    ] = None
    kubeconfig: Annotated[
        Path | None, Flag("kubeconfig", "Default: $KUBECONFIG, the pod's, or ~/.kube/config.", "FILE", type=Path | None)
    ] = None
    context: Annotated[str | None, Flag("context", "The kubeconfig's context. Default: its current one.", "NAME")] = (
        None
    )
    namespace: Annotated[str, Flag("namespace", "Holds the agent's Secret and Lease.", "NAME", check_dns_label)] = (
        "cluster-registry"
    )
    extra_ca: Annotated[
        str | None, Flag("ca-file", "A further CA to trust, such as an intercepting proxy's.", "FILE", read_ca)
    ] = None

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        """Each setting's flag, by field name."""
        return {each.name: get_args(each.type)[1] for each in fields(cls)}

    @classmethod
    def from_flags(cls, given: Mapping[str, Any]) -> Self:
        """Parse the flags' values, given by field name. An empty value means the default."""
        values: dict[str, Any] = {}
        for name, flag in cls.flags().items():
            if (value := given[name]) not in (None, ""):
                try:
                    values[name] = flag.parse(value) if flag.parse else value
                except ValueError as error:
                    raise AgentError(f"--{flag.name}: {error}") from None
        return cls(**values)

    def registry_url(self, state: State) -> str:
        url = self.registry or state.registry
        if url is None:
            raise AgentError("this cluster has no registry yet: give its URL in --registry")
        return url


@dataclass(frozen=True)
class RunSettings(Settings):
    """The settings of `claims-agent run`."""

    join_token: Annotated[
        JoinTokenText | None, Flag("join-token", "Needed only to join.", "TOKEN", JoinTokenText.parse)
    ] = field(default=None, repr=False)
    join_token_file: Annotated[
        Path | None,
        Flag("join-token-file", "A file with the join token; - is standard input.", "FILE", parse_token_path),
    ] = None
    name: Annotated[
        str | None, Flag("name", "The name to join under. Default: the cluster's id.", "NAME", check_dns_label)
    ] = None
    features: Annotated[
        tuple[str, ...], Flag("enable", f"Features, from: {', '.join(_CHOICES)}.", "LIST", parse_features)
    ] = ()
    health_listen: Annotated[
        tuple[str, int] | None, Flag("health-listen", "Serve probes and /metrics.", "HOST:PORT", parse_address)
    ] = None
    key_days: Annotated[float, Flag("key-days", "Rotate the key at this age.", "DAYS", _check_positive, float)] = 90.0
    log_level: Annotated[LogLevel, Flag("log-level", "The least to log.", type=LogLevel)] = LogLevel.INFO

    def token(self) -> JoinTokenText | None:
        """Return the join token, if any. The file is read on each call: it may appear, change or go at any time."""
        path = self.join_token_file
        try:
            return read_token(path) if path and not self.join_token and path.exists() else self.join_token
        except (ValueError, OSError) as error:
            raise AgentError(f"--join-token-file: {error}") from None

    def with_pipe_read(self) -> Self:
        """Read the token now if its file is a pipe, such as standard input, which can be read only once."""
        path = self.join_token_file
        return replace(self, join_token=self.token()) if path and not path.is_file() else self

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
