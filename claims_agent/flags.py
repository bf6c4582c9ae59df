"""The text of flags, and the files that they name, as values. Each function raises `ValueError` with the cause."""

import ssl
from pathlib import Path

import httpx

from registry.schema.base import quote
from registry.schema.documents import load_yaml_documents
from registry.schema.errors import Invalid
from registry.schema.limits import MIB
from registry.schema.trust import JoinTokenText

FEATURES = ("work", "services")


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
        if name not in FEATURES:
            raise ValueError(f"{quote(name)} is not a feature: choose from {', '.join(FEATURES)}")
    return names


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{quote(text)} is not an address: use HOST:PORT or :PORT")
    return host.strip("[]"), int(port)


def parse_token_path(text: str) -> Path:
    if text.startswith("crj1."):  # Later messages would quote it as the file's name.
        raise ValueError("this is the token itself: give the file that holds it, or use --join-token")
    return Path("/dev/stdin" if text == "-" else text).expanduser()


def read_token(path: Path) -> JoinTokenText | None:
    """None for a file that is empty."""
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
