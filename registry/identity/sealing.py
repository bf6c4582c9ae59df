"""The sealing key, which encrypts the secrets in the database and authenticates the tokens that are not stored.

It is kept outside the database, so that a copy of the database alone reveals no secret. It is in a file, or during a
rotation in the same with `.next` appended: the database's fingerprint says which. Earlier keys are in the database,
sealed with the present one. `registry/server/key_rotation.py` has the rotation.
"""

import base64
import hmac
import os
import secrets
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Connection

from registry.fleet.view import Kind, Record
from registry.schema.errors import Conflict, Invalid
from registry.store.files import sync_directory
from registry.store.log import read_position
from registry.store.sealing_check import set_sealing_check
from registry.store.snapshot import read_object, write_object

_MIN_KEY_BYTES = 32
_NONCE_BYTES = 12
_EARLIER = "earlier"
_EARLIER_CONTEXT = "earlier sealing key"


class EarlierKeysRecord(Record):
    sealed: tuple[str, ...]
    """Newest first."""


EARLIER_KEYS = Kind("SealingKeys", EarlierKeysRecord)


class SealingKey:
    def __init__(self, material: bytes) -> None:
        self.material = material
        self._cipher = AESGCM(material[:32])
        self._tagger = hmac.new(material[32:], digestmod="sha256")
        self.check = self.tag("check", "")
        """A public fingerprint of the key."""

    @classmethod
    def read(cls, path: Path) -> Self:
        secret = path.read_bytes()
        if len(secret) < _MIN_KEY_BYTES:
            raise Invalid(f"the sealing key in {path} is too short: use at least {_MIN_KEY_BYTES} random bytes")
        return cls(HKDF(SHA256(), 64, salt=None, info=b"cluster-registry sealing v1").derive(secret.strip()))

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

    def read_stamped(self, purpose: str, stamped: str) -> str | None:
        text, _, tag = stamped.rpartition(".")
        return text if hmac.compare_digest(tag.encode(), self.tag(purpose, text).encode()) else None


class Sealer:
    """Uses whichever key the database is sealed with. `keys` has that one first, and the registry's first one last."""

    def __init__(self, path: Path, keys: Sequence[SealingKey]) -> None:
        self.path = path
        self.keys = keys
        self._revision = 0
        self._following = threading.Lock()

    @classmethod
    def open(cls, path: Path, connection: Connection) -> Self:
        sealer = cls(path, ())
        sealer.follow(connection)
        return sealer

    @property
    def key(self) -> SealingKey:
        return self.keys[0]

    def follow(self, connection: Connection) -> None:
        """Switch to the database's key. Several SQL threads call this, so an older snapshot must not switch back."""
        position = read_position(connection)
        check = position.sealing_check
        key = self.key if self.keys and self.key.check == check else find_key(self.path, check)
        if key is None:
            raise Conflict(
                f"{self.path} is not the key that this database was sealed with; pass it with --sealing-key-file"
            )
        keys = with_earlier_keys(connection, key)
        with self._following:
            if position.revision >= self._revision:
                self.keys, self._revision = keys, position.revision

    def seal(self, plaintext: bytes, context: str) -> bytes:
        return self.key.seal(plaintext, context)

    def unseal(self, sealed: bytes, context: str) -> bytes:
        """Earlier keys are tried too, since a write that was under way during a rotation was sealed with one."""
        *newer, first = self.keys
        for key in newer:
            with suppress(InvalidTag):
                return key.unseal(sealed, context)
        return first.unseal(sealed, context)

    def tag(self, purpose: str, text: str) -> str:
        """A MAC for a credential. A rotation voids it."""
        return self.key.tag(purpose, text)

    def digest(self, purpose: str, text: str) -> str:
        """A keyed hash that may be stored and compared: it stays the same for the registry's life."""
        return self.keys[-1].tag(purpose, text)

    def stamp(self, purpose: str, text: str) -> str:
        """The text with its MAC appended."""
        return f"{text}.{self.tag(purpose, text)}"

    def read_stamped(self, purpose: str, stamped: str) -> str | None:
        """The text of a `stamp`, or None if its MAC is wrong or was made for another purpose."""
        return self.key.read_stamped(purpose, stamped)

    def was_stamped_earlier(self, purpose: str, stamped: str) -> bool:
        return any(key.read_stamped(purpose, stamped) for key in self.keys[1:])


def with_earlier_keys(connection: Connection, key: SealingKey) -> list[SealingKey]:
    document = read_object(connection, EARLIER_KEYS.name, _EARLIER)
    earlier = EARLIER_KEYS.decode(document).sealed if document else ()
    return [key, *(SealingKey(key.unseal(base64.b64decode(each), _EARLIER_CONTEXT)) for each in earlier)]


def store_keys(connection: Connection, keys: Sequence[SealingKey]) -> None:
    sealed = tuple(base64.b64encode(keys[0].seal(each.material, _EARLIER_CONTEXT)).decode() for each in keys[1:])
    write_object(connection, EARLIER_KEYS.name, _EARLIER, EarlierKeysRecord(sealed=sealed).encode())
    set_sealing_check(connection, keys[0].check)


def next_key_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.next")


def find_key(path: Path, check: str | None) -> SealingKey | None:
    """The key with this fingerprint. The next key is read first, since a rotation ends by renaming it to `path`."""
    with suppress(FileNotFoundError, Invalid):  # A next key that is still being copied is not the one.
        if (key := SealingKey.read(next_key_file(path))).check == check:
            return key
    key = SealingKey.read(path)
    return key if key.check == check else None


def create_key_file(path: Path) -> None:
    # A hard link is atomic and never overwrites, so processes that start together all end up with the same key.
    with tempfile.NamedTemporaryFile(dir=path.parent) as temporary:
        temporary.write(secrets.token_urlsafe(_MIN_KEY_BYTES).encode() + b"\n")
        temporary.flush()
        os.fsync(temporary.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(temporary.name)
    sync_directory(path.parent)
