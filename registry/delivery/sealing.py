"""Documents that may hold Secrets, as text that a record can carry."""

import base64
import zlib

from registry.identity.sealing import Sealer


def seal_text(sealer: Sealer, document: bytes, context: str) -> str:
    return base64.b64encode(sealer.seal(zlib.compress(document, 1), context)).decode()


def unseal_text(sealer: Sealer, text: str, context: str) -> bytes:
    return zlib.decompress(sealer.unseal(base64.b64decode(text), context))
