"""Compresses and encrypts work specs and job templates for storage, since they may hold Secrets or passwords."""

import base64
import zlib

import orjson

from registry.identity.sealing import Sealer
from registry.schema.work_manifests import Manifest


def seal_text(sealer: Sealer, document: bytes, context: str) -> str:
    return base64.b64encode(sealer.seal(zlib.compress(document, 1), context)).decode()


def unseal_text(sealer: Sealer, text: str, context: str) -> bytes:
    return zlib.decompress(sealer.unseal(base64.b64decode(text), context))


def seal_template(sealer: Sealer, uid: str, template: Manifest) -> str:
    return seal_text(sealer, orjson.dumps(template), f"job pool {uid}")


def unseal_template(sealer: Sealer, uid: str, sealed: str) -> Manifest:
    template: Manifest = orjson.loads(unseal_text(sealer, sealed, f"job pool {uid}"))
    return template
