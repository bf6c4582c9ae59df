"""Templates are sealed at rest, since a container's environment may hold a password."""

import orjson

from registry.delivery.job_pools.records import TemplateRecord
from registry.delivery.sealing import seal_text, unseal_text
from registry.identity.sealing import Sealer
from registry.schema.work_manifests import Manifest


def seal_template(sealer: Sealer, uid: str, template: Manifest) -> TemplateRecord:
    return TemplateRecord(sealed=seal_text(sealer, orjson.dumps(template), f"job pool {uid}"))


def unseal_template(sealer: Sealer, uid: str, record: TemplateRecord) -> Manifest:
    template: Manifest = orjson.loads(unseal_text(sealer, record.sealed, f"job pool {uid}"))
    return template
