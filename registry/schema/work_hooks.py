"""Reads the annotations with which Helm and Argo CD order a manifest: hooks and sync waves."""

from dataclasses import dataclass

from registry.schema.work_manifests import Manifest, dig

PRE_SYNC, SYNC, POST_SYNC = "PreSync", "Sync", "PostSync"
BEFORE_CREATION, SUCCEEDED, FAILED = "beforehookcreation", "hooksucceeded", "hookfailed"
"""Delete policies, in a spelling that Helm's and Argo CD's both reduce to."""
HOOK_FAILED = "HookFailed"
"""The reason of a hook's Applied condition. It does not run again for that generation."""

_HELM_HOOK = "helm.sh/hook"
_ARGO_HOOK = "argocd.argoproj.io/hook"
_WAVE = "argocd.argoproj.io/sync-wave"
_UPGRADE_PHASES = {"pre-upgrade", "post-upgrade", PRE_SYNC, SYNC, POST_SYNC}
_DELIVERY_PHASES = {"pre-install", "post-install", *_UPGRADE_PHASES}


@dataclass(frozen=True)
class Hook:
    phases: frozenset[str]
    """Such as `pre-upgrade` or `PreSync`."""
    weight: int
    delete_policies: frozenset[str]
    is_argo: bool

    @property
    def is_for_upgrades(self) -> bool:
        return not self.phases.isdisjoint(_UPGRADE_PHASES)

    @property
    def is_for_delivery(self) -> bool:
        """False for one that is only for tests, deletions, rollbacks or failures."""
        return not self.phases.isdisjoint(_DELIVERY_PHASES)


def hook_of(manifest: Manifest) -> Hook | None:
    """Argo CD's annotation wins on a manifest that has both, as it does in Argo CD."""
    is_argo = _annotation(manifest, _ARGO_HOOK) is not None
    named = _annotation(manifest, _ARGO_HOOK if is_argo else _HELM_HOOK)
    if named is None:
        return None
    phases = _listed(named if is_argo else named.lower())
    if "crd-install" in phases:  # Helm 2 marked a chart's CRDs so. They are applied first anyway.
        return None
    policies = ",".join(_annotation(manifest, f"{key}-delete-policy") or "" for key in (_HELM_HOOK, _ARGO_HOOK))
    weight, wave = _annotation(manifest, f"{_HELM_HOOK}-weight"), _annotation(manifest, _WAVE)
    return Hook(
        phases=phases,
        weight=_integer((wave or weight) if is_argo else (weight or wave)),
        delete_policies=_listed(policies.lower().replace("-", "")) or frozenset([BEFORE_CREATION]),
        is_argo=is_argo,
    )


def wave_of(manifest: Manifest) -> int:
    return _integer(_annotation(manifest, _WAVE))


def _annotation(manifest: Manifest, key: str) -> str | None:
    value = dig(manifest, "metadata", "annotations", key)
    return None if value is None else str(value)


def _listed(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))


def _integer(text: str | None) -> int:
    """Both tools read anything but an integer as 0."""
    try:
        return int(text or 0)
    except ValueError:
        return 0
