"""The files given to `sync` and `diff`: documents, and the manifests that they name by path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from registry.cli.files import name_of, prefix_errors, read_documents, read_mapping, read_text, unlist
from registry.cli.manifest_files import find_files, read_work_files
from registry.cli.printed import is_document, is_printed, to_document, unpage
from registry.schema.errors import Invalid
from registry.schema.fleet_documents import API_VERSION, FLEET_WIDE_KINDS, SPEC_MODELS, Document
from registry.schema.work_manifests import Manifest


@dataclass
class DocumentFiles:
    documents: list[Document] = field(default_factory=list)
    printed: set[str] = field(default_factory=set)
    """The titles of those that `list` or `describe` printed."""
    empty_files: list[Path] = field(default_factory=list)


def read_document_files(paths: Sequence[Path], namespace: str | None = None) -> DocumentFiles:
    """Every document, checked, with its manifests read in. `namespace` is for those that name none."""
    items = {path: _read_items(path) for path in find_files(paths)}
    named = {
        target.resolve()
        for path, found in items.items()
        for item in filter(is_document, found)
        for target in _named_paths(item, path)
    }
    files, origins = DocumentFiles(), dict[str, Path]()
    for path, found in items.items():
        holds_manifests = not named.isdisjoint((path.resolve(), *path.resolve().parents))
        if holds_manifests and not any(map(is_document, found)):
            continue
        if not found:
            files.empty_files.append(path)
        for number, item in enumerate(found, 1):
            if is_printed(item) and item.get("deletedAt"):
                continue  # Sending it back would create it again.
            with prefix_errors(path):
                with prefix_errors(f"document {number}"):
                    document = _to_document(item, namespace)
                with prefix_errors(document.title):
                    if document.title in origins:
                        raise Invalid(f"it is also in {origins[document.title]}")
                    document = document.replace(spec=with_files_read(document.kind, document.spec, path))
                    document.parse_spec()
            origins[document.title] = path
            files.documents.append(document)
            if is_printed(item):
                files.printed.add(document.title)
    if not files.documents:
        raise Invalid(f"found no document in {', '.join(map(name_of, paths))}")
    return files


def with_files_read(kind: str, spec: dict[str, Any], path: Path) -> dict[str, Any]:
    """A work's manifests and a pool's template may be paths, relative to the file that the spec is in."""
    if kind == "Work" and isinstance(entries := _manifest_entries(spec), list):
        manifests = (_read_manifests(path.parent / each, path) if _is_path(each) else [each] for each in entries)
        return spec | {"manifests": [manifest for several in manifests for manifest in several]}
    if kind == "JobPool" and _is_path(spec.get("template")):
        return spec | {"template": read_mapping(path.parent / spec["template"])}
    return spec


def _read_items(path: Path) -> list[Any]:
    documents = read_documents(path)
    with prefix_errors(path):
        listed = [each for document in documents for each in (document if type(document) is list else unlist(document))]
        return [item for each in listed for item in unpage(each)]


def _to_document(item: Any, namespace: str | None) -> Document:
    if is_printed(item):
        item = to_document(item)
    elif not is_document(item):
        raise Invalid(
            f"expected apiVersion {API_VERSION} and one of the kinds {', '.join(SPEC_MODELS)}; "
            "a Kubernetes object belongs in a Work, or in a file that a Work's manifests name"
        )
    document = Document.model_validate(item, by_name=False)
    if namespace and not document.metadata.namespace and document.kind not in (*FLEET_WIDE_KINDS, "Quota"):
        return document.replace(metadata=document.metadata.replace(namespace=namespace))
    return document


def _named_paths(document: dict[str, Any], path: Path) -> Iterator[Path]:
    if isinstance(spec := document.get("spec"), dict):
        entries = _manifest_entries(spec)
        for entry in [*(entries if isinstance(entries, list) else ()), spec.get("template")]:
            if _is_path(entry):
                yield path.parent / entry


def _manifest_entries(spec: dict[str, Any]) -> Any:
    return [spec["manifests"]] if _is_path(spec.get("manifests")) else spec.get("manifests")


def _is_path(entry: Any) -> TypeGuard[str]:
    return isinstance(entry, str) and entry not in ("", "-") and "\0" not in entry


def _read_manifests(path: Path, document_file: Path) -> list[Manifest]:
    """A directory may also hold the file that names it, and other documents beside that."""
    files = list(find_files([path]))
    # A program that fails leaves an empty file. One with only comments is a chart's template that is switched off.
    if blank := next((each for each in files if not read_text(each).strip()), None):
        raise Invalid(f"{blank}: it is empty; delete the file to remove what it held")
    paths = [path]
    if path.resolve() in document_file.resolve().parents:
        paths = [each for each in files if not all(map(is_document, _read_items(each)))]
    found = read_work_files(paths)
    if found.settings is not None:
        raise Invalid(f"{path}: holds the fields of a work, which belong in the Work's spec")
    return found.manifests
