"""The sealing key, which encrypts the secrets in the database and authenticates the tokens that are not stored.

It is kept outside the database, so that a copy of the database alone reveals no secret.
"""

import base64
import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from registry.schema.errors import Invalid
from registry.store.files import sync_directory

_MIN_KEY_BYTES = 32
_NONCE_BYTES = 12


class Sealer:
    def __init__(self, secret: bytes) -> None:
        material = HKDF(SHA256(), 64, salt=None, info=b"cluster-registry sealing v1").derive(secret)
        self._cipher = AESGCM(material[:32])
        self._tagger = hmac.new(material[32:], digestmod="sha256")

    @property
    def check(self) -> str:
        """A public fingerprint of the key."""
        return self.tag("check", "")

    def seal(self, plaintext: bytes, context: str) -> bytes:
        """Encrypt. The context names the value, so that one ciphertext cannot be substituted for another."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plaintext, context.encode())

    def unseal(self, sealed: bytes, context: str) -> bytes:
        return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context.encode())

    def tag(self, purpose: str, text: str) -> str:
        """A MAC of the text, which only holders of the sealing key can compute."""
        tagger = self._tagger.copy()  # Half the cost of keying a new one, on every heartbeat.
        tagger.update(f"{purpose}\n{text}".encode())
        return base64.urlsafe_b64encode(tagger.digest()).rstrip(b"=").decode()

    def stamp(self, purpose: str, text: str) -> str:
        """The text with its MAC appended."""
        return f"{text}.{self.tag(purpose, text)}"

    def read_stamped(self, purpose: str, stamped: str) -> str | None:
        """The text of a `stamp`, or None if its MAC is wrong or was made for another purpose."""
        text, _, tag = stamped.rpartition(".")
        return text if hmac.compare_digest(tag.encode(), self.tag(purpose, text).encode()) else None


def read_sealer(path: Path) -> Sealer:
    secret = path.read_bytes()
    if len(secret) < _MIN_KEY_BYTES:
        raise Invalid(f"the sealing key in {path} is too short: use at least {_MIN_KEY_BYTES} random bytes")
    return Sealer(secret.strip())


def create_key_file(path: Path) -> None:
    # A hard link is atomic and never overwrites, so processes that start together all end up with the same key.
    with tempfile.NamedTemporaryFile(dir=path.parent) as temporary:
        temporary.write(secrets.token_urlsafe(_MIN_KEY_BYTES).encode() + b"\n")
        temporary.flush()
        os.fsync(temporary.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(temporary.name)
    sync_directory(path.parent)
