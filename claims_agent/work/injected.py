"""Keeps the values that others fill in: CA bundles, blanks in the manifest, and a ServiceAccount's pull secrets."""

import base64
from contextlib import suppress

from claims_agent.kube.api import Object
from claims_agent.work.managed_fields import Pair, is_kubectl, is_ours, managers_of, pairs, we_manage
from claims_agent.work.ownership import PULL_SECRETS_ANNOTATION
from registry.schema.work_manifests import dig, group_kind

_INJECTOR_ANNOTATIONS = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")


def keep_injected_values(body: Object, live: Object) -> None:
    """Copy them into `body`."""
    for pair in pairs(body, live):
        for name in () if pair.keys else pair.wanted:
            if pair.live.get(name) and _is_injected(pair, name, live):
                pair.wanted[name] = pair.live[name]


def merge_pull_secrets(body: Object, live: Object | None) -> None:
    """The API server treats this list as one value, so an annotation records which entries are the manifest's."""
    if group_kind(body) != ("", "ServiceAccount"):
        return
    present = dig(live, "imagePullSecrets") or []
    recorded = dig(live, "metadata", "annotations", PULL_SECRETS_ANNOTATION)
    wanted = body.get("imagePullSecrets") or []
    if not isinstance(wanted, list) or ("imagePullSecrets" not in body and recorded is None):
        return
    names = [str(dig(each, "name")) for each in wanted]
    body["metadata"]["annotations"][PULL_SECRETS_ANNOTATION] = ",".join(names)
    if recorded is None and live and we_manage(live, ("f:imagePullSecrets",)):
        return  # Applied by 0.1.0, and not changed since.
    ours = {*names, *(recorded or "").split(",")}
    merged = wanted + [each for each in present if each.get("name") not in ours]
    same_entries = len(merged) == len(present) and all(each in present for each in merged)
    body["imagePullSecrets"] = present if same_entries else merged


def _is_injected(pair: Pair, name: str, live: Object) -> bool:
    value = pair.wanted[name]
    if name == "caBundle":
        annotations = dig(live, "metadata", "annotations") or {}
        return not _is_certificate(value) or any(key.startswith(_INJECTOR_ANNOTATIONS) for key in annotations)
    if value not in ("", None):
        return False
    others = [entry for entry in managers_of(live, (*pair.path, f"f:{name}")) if not is_ours(entry)]
    # Jobs that generate a key or a certificate often write it with kubectl.
    return any(live["kind"] == "Secret" or not is_kubectl(entry) for entry in others)


def _is_certificate(bundle: object) -> bool:
    with suppress(ValueError):
        return isinstance(bundle, str) and b"-----BEGIN CERTIFICATE-----" in base64.b64decode(bundle)
    return False
