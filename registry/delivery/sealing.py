"""Compresses and encrypts work specs, job templates and termination messages, since they may hold passwords."""

import base64
import zlib

import orjson

from registry.identity.sealing import Sealer
from registry.schema.job_pools import JobFailure
from registry.schema.work_manifests import Manifest


def work_context(work: str) -> str:
    return f"work {work}"


def template_context(uid: str) -> str:
    return f"job pool {uid}"


def seal_text(sealer: Sealer, document: bytes, context: str) -> str:
    return base64.b64encode(sealer.seal(zlib.compress(document, 1), context)).decode()


def unseal_text(sealer: Sealer, text: str, context: str) -> bytes:
    return zlib.decompress(sealer.unseal(base64.b64decode(text), context))


def spec_digest(sealer: Sealer, spec: object) -> str:
    return sealer.digest("work", orjson.dumps(spec, option=orjson.OPT_SORT_KEYS).decode())


def seal_template(sealer: Sealer, uid: str, template: Manifest) -> str:
    return seal_text(sealer, orjson.dumps(template), template_context(uid))


def unseal_template(sealer: Sealer, uid: str, sealed: str) -> Manifest:
    template: Manifest = orjson.loads(unseal_text(sealer, sealed, template_context(uid)))
    return template


def seal_failure(sealer: Sealer, uid: str, failure: JobFailure) -> JobFailure:
    text = failure.termination_message
    return failure.replace(termination_message=text and seal_text(sealer, text.encode(), f"job failure {uid}"))


def unseal_failure(sealer: Sealer, uid: str, failure: JobFailure) -> JobFailure:
    text = failure.termination_message
    return failure.replace(termination_message=text and unseal_text(sealer, text, f"job failure {uid}").decode())
