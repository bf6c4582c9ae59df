"""Runs each tool's conversion, reports what none of them read, and checks the documents as `sync` would."""

from dataclasses import dataclass

from registry.cli.conversion.clusters import convert_clusters
from registry.cli.conversion.drafts import Draft, Drafts
from registry.cli.conversion.fields import Original
from registry.cli.conversion.inputs import Inputs
from registry.cli.conversion.karmada.policies import convert_karmada
from registry.cli.conversion.kubefleet.policies import convert_kubefleet
from registry.cli.conversion.ocm.policies import convert_ocm
from registry.cli.files import prefix_errors
from registry.delivery.rendering import Source
from registry.schema.fleet_documents import Document
from registry.schema.work_manifests import dig, title

_SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "finalizers")
_HOOK_ANNOTATIONS = ("helm.sh/hook", "argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave")
_BOOKKEEPING = ("last-applied-configuration", "/permanent-id")


@dataclass
class Conversion:
    documents: list[tuple[Document, list[str]]]
    """Each with the notes on the objects that it is the first to come from."""
    other_notes: list[str]
    """On the objects that went into no document."""


def convert(inputs: Inputs, *, adopt: bool = False) -> Conversion:
    drafts = Drafts()
    convert_ocm(inputs, drafts)
    convert_karmada(inputs, drafts)
    convert_kubefleet(inputs, drafts)
    convert_clusters(inputs, drafts)

    for draft in drafts.items:
        _report_hooks(draft)
    used = {original for draft in drafts.items for original in draft.originals}
    for policy in inputs.policies:
        _report_unread(policy, is_used=policy in used)
    for manifest in inputs.manifests:
        if manifest not in used and not manifest.notes:
            manifest.root.note(None, "left out: no policy in the input selects it")
    notes = {each: [each.describe(*note) for note in each.notes] for each in (*inputs.policies, *inputs.manifests)}

    documents = []
    for draft in drafts.items:
        if adopt and draft.kind == "Work" and {"adopt": True} not in draft.spec.get("options", ()):
            draft.add("options", {"adopt": True})
        documents.append((_checked(draft), [note for each in draft.originals for note in notes.pop(each, ())]))
    return Conversion(documents, [note for several in notes.values() for note in several])


def _report_unread(policy: Original, *, is_used: bool) -> None:
    root = policy.root
    if not is_used and ("spec",) not in policy.entered:
        if not policy.notes:
            root.note(None, "left out: this kind has no equivalent")
        return
    root.skip("apiVersion", "kind", "status")
    metadata = root.child("metadata")
    metadata.skip("name", "namespace", *_SERVER_METADATA)
    for part in (metadata.child("labels"), metadata.child("annotations")):
        part.skip(*(key for key in part.values if key.endswith(_BOOKKEEPING)))
    for path in root.unread():
        policy.notes[path, "left out: it has no equivalent"] = None


def _report_hooks(draft: Draft) -> None:
    """The other tools apply these manifests like any other."""
    for manifest in draft.spec.get("manifests", ()):
        for key in _HOOK_ANNOTATIONS:
            if dig(manifest, "metadata", "annotations", key):
                draft.originals[0].root.note(
                    None, f"{title(manifest)} has the annotation {key}, which takes effect here"
                )


def _checked(draft: Draft) -> Document:
    original = draft.originals[0]
    with prefix_errors(f"{original.file}: {original.title}: as {draft.kind} {draft.name}"):
        document = Document.of(draft.kind, draft.name, draft.namespace, draft.spec)
        spec = document.parse_spec()
        if draft.kind == "Work":
            Source(document.namespace, draft.name, spec, privileged=True).check()
    return document
