"""Which manifests a placement or an override selects."""

from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.inputs import labels_of, namespace_of
from registry.cli.conversion.selection import read_selector, selects


def selected(policy: Original, key: str, manifests: list[Original], namespaces: list[Original]) -> list[Original]:
    """Those of `manifests` that the selectors under `key` match, directly or through one of `namespaces`."""
    selectors = policy.spec.children(key)
    scopes = ("NamespaceWithResources", "NamespaceOnly", "NamespaceWithResourceSelectors")
    reach = {""} if policy.kind.startswith("Cluster") else {policy.namespace}
    reach |= {each.text("name") for each in selectors if each.choice("selectionScope", *scopes) == scopes[2]}
    found = set[Original]()
    for each in selectors:
        # The scope of a custom kind is unknown here, so one with no namespace may be cluster-scoped.
        candidates = [m for m in manifests if namespace_of(m) in reach or ("" in reach and _may_be_cluster_scoped(m))]
        found.update(_matching(each, candidates))
        if each.text("kind") == "Namespace" and each.choice("selectionScope", *scopes) == scopes[0]:
            names = {namespace.name for namespace in _matching(each, namespaces)} | {each.text("name")} - {""}
            found.update(manifest for manifest in manifests if namespace_of(manifest) in names and not each.unread())
    return [each for each in manifests if each in found]


def _may_be_cluster_scoped(manifest: Original) -> bool:
    return "." in manifest.body["apiVersion"] and not manifest.body["metadata"].get("namespace")


def _matching(selector: Fields, manifests: list[Original]) -> list[Original]:
    api_version = f"{selector.text('group')}/{selector.text('version')}".removeprefix("/")
    kind, name, labels = selector.text("kind"), selector.text("name"), read_selector(selector)
    if selector.unread():
        return []
    return [
        each
        for each in manifests
        if (each.body["apiVersion"], each.kind) == (api_version, kind)
        and name in ("", each.name)
        and selects(labels, labels_of(each))
    ]
