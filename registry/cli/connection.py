"""Which registry a command talks to, and as whom. Flags come first, then variables, then the current context.

A context or data directory is used only if no earlier source named a registry, so its token is never sent to another.
"""

import inspect
import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Self

import typer

from registry.cli.contexts import complete_context, load_contexts
from registry.cli.files import STDIN, read_certificates, read_text, read_token
from registry.client.clients import Client
from registry.client.transport import TIMEOUT_SECONDS
from registry.schema.errors import Invalid

VARIABLES = {
    "registry": "CLUSTER_REGISTRY_URL",
    "token": "CLUSTER_REGISTRY_TOKEN",
    "token_file": "CLUSTER_REGISTRY_TOKEN_FILE",
    "ca_file": "CLUSTER_REGISTRY_CA_FILE",
    "context": "CLUSTER_REGISTRY_CONTEXT",
    "data_dir": "CLUSTER_REGISTRY_DATA_DIR",
}


def _option(name: str, kind: type, metavar: str, meaning: str, **more: Any) -> inspect.Parameter:
    option = typer.Option(
        "--" + name.replace("_", "-"), metavar=metavar, help=f"{meaning}  [env var: {VARIABLES[name]}]", **more
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


_OPTIONS = [
    _option("registry", str, "URL", "The registry."),
    _option("token_file", Path, "FILE", "Holds the API token. Or set CLUSTER_REGISTRY_TOKEN to the token."),
    _option("ca_file", Path, "FILE", "The CAs to trust, instead of the system's."),
    _option("context", str, "NAME", "A saved context.", autocompletion=complete_context),
    _option("data_dir", Path, "DIR", "On the registry's host: take the URL, CA and admin token from here."),
]


@dataclass(frozen=True)
class Connection:
    url: str
    token: str | Path | None = field(repr=False)
    """The token, or the file that holds it."""
    ca_file: Path | None
    system_roots: bool

    @classmethod
    def resolve(cls, flags: Mapping[str, Any]) -> Self:
        found: dict[str, Any] = {}
        _fill_from(found, flags)
        _fill_from(found, {name: os.environ.get(variable) for name, variable in VARIABLES.items()})
        if "registry" not in found:
            _fill_from(found, {"context": load_contexts().current})
        if "registry" not in found:
            raise Invalid(
                "no registry is chosen: give --registry URL or --data-dir DIR, or save one with `contexts set`"
            )
        ca_file = found.get("ca_file")
        return cls(found["registry"], found.get("token"), ca_file, found.get("system_roots", ca_file is None))

    def read_token(self) -> str:
        return read_token(self.token) if isinstance(self.token, Path) else (self.token or "").strip()

    def client(self, timeout: float = TIMEOUT_SECONDS) -> Client:
        # A file is read for each request, so that a long watch follows a renewed token.
        token = self.read_token() if self.token == STDIN else self.read_token
        return Client(self.url, token if self.token else None, ca=self._tls(), timeout=timeout)

    def _tls(self) -> ssl.SSLContext:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.system_roots and not self.url.startswith("http:"):  # They are slow to load.
            tls.load_default_certs()
        if self.ca_file:
            try:
                tls.load_verify_locations(cadata=read_certificates(self.ca_file))
            except ssl.SSLError:
                raise Invalid(f"{self.ca_file}: a certificate in it is damaged") from None
        return tls


def _fill_from(found: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Fill the gaps in `found` from one source of settings, and from the context or data directory that it names."""
    registry_chosen = "registry" in found
    settings = {
        "registry": given.get("registry"),
        "token": Path(given["token_file"]) if given.get("token_file") else given.get("token"),
        "ca_file": Path(given["ca_file"]) if given.get("ca_file") else None,
    }
    found |= {name: value for name, value in settings.items() if value and name not in found}
    if registry_chosen:
        return
    if given.get("context"):
        context = load_contexts().named(given["context"])
        url = found.pop("registry", None)
        _fill_from(found, dict(context) | ({"registry": url} if url else {}))
    elif given.get("data_dir"):
        _fill_from_data_dir(found, Path(given["data_dir"]).expanduser())


def _fill_from_data_dir(found: dict[str, Any], directory: Path) -> None:
    if not (directory / "url").is_file():
        raise Invalid(
            f"{directory} is not a data directory that `cluster-registry serve` has run in: it has no url file"
        )
    found.setdefault("registry", read_text(directory / "url").strip())
    found.setdefault("token", directory / "admin.token")
    if "ca_file" not in found and (directory / "ca.crt").is_file():
        # The public URL may be a proxy's, with a public certificate.
        found |= {"ca_file": directory / "ca.crt", "system_roots": True}


def with_connection_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the connection options to a command, whose first parameter gets the ones given anywhere on the line."""
    own = list(inspect.signature(command).parameters.values())[1:]
    invocation = inspect.Parameter("invocation", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [*own, invocation, *_OPTIONS]

    @wraps(command)
    def run(invocation: typer.Context, **arguments: Any) -> None:
        flags = invocation.ensure_object(dict)
        flags |= {option.name: value for option in _OPTIONS if (value := arguments.pop(option.name)) is not None}
        command(flags, **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the connection options to a command, whose first parameter gets an open `Client`."""

    @wraps(command)
    def run(flags: Mapping[str, Any], **arguments: Any) -> None:
        with Connection.resolve(flags).client() as client:
            command(client, **arguments)

    return with_connection_flags(run)
