"""The files given to `apply`: Kubernetes objects as kubectl, Helm and Kustomize print them, and a work's settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from registry.cli.files import STDIN, is_list, prefix_errors, read_documents, unlist
from registry.cli.printed import choose, is_wrapped, unpage
from registry.cli.terminal import note
from registry.schema.errors import Invalid
from registry.schema.work_hooks import hook_of
from registry.schema.work_manifests import Manifest, check_manifest, dig, title
from registry.schema.works import WorkSpec

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_SPEC_FIELDS = {each.alias for each in WorkSpec.model_fields.values()}
_METADATA_PATHS = ("metadata", "spec.template.metadata", "spec.jobTemplate.spec.template.metadata")
_TEXTS = TypeAdapter(dict[str, str | None])


@dataclass
class WorkFiles:
    manifests: list[Manifest] = field(default_factory=list)
    settings: dict[str, Any] | None = None
    """The other fields of a work, if a document gave them."""
    namespace: str | None = None
    """The work's own, if it came from `export`, `list` or `describe`."""

    def fields(self, name: str, kept: dict[str, Any]) -> dict[str, Any]:
        """The spec for the work of this name. `kept` is its present one, whose settings stay unless some were given."""
        settings = kept if self.settings is None else self.settings
        return {"placement": kept.get("placement", name)} | settings | {"manifests": self.manifests}

    def add(self, document: Any) -> None:
        if not isinstance(document, dict):
            raise Invalid("expected a Kubernetes object, or the fields of a work")
        if "kind" not in document and document.keys() & _SPEC_FIELDS:
            self._add_settings(document)
        elif is_list(document):
            self._add_each(unlist(document), "items")
        elif (hook := hook_of(check_manifest(document))) and not hook.is_for_delivery:
            note(f"warning: left out {title(document)}, a hook that is not for installing or upgrading")
        else:
            _check_labels(document)
            self.manifests.append(document)

    def _add_settings(self, document: dict[str, Any]) -> None:
        if self.settings is not None:
            raise Invalid("the fields of a work were given twice; put them in one document")
        self.settings = {name: value for name, value in document.items() if name != "manifests"}
        WorkSpec.model_validate({"placement": "any", "manifests": []} | self.settings, by_name=False)
        self._add_each(document.get("manifests"), "manifests")

    def _add_each(self, documents: Any, where: str) -> None:
        if not isinstance(documents, list | None):
            raise Invalid(f"{where}: must be a list")
        for number, document in enumerate(documents or ()):
            with prefix_errors(f"{where}[{number}]"):
                self.add(document)


def read_work_files(paths: Sequence[Path], name: str | None = None, namespace: str | None = None) -> WorkFiles:
    """`name` and `namespace` pick the work from a printed list."""
    found = WorkFiles()
    for path in find_files(paths):
        documents = read_documents(path)
        with prefix_errors(path):
            # A program that failed upstream in a pipe prints nothing, which must not delete its objects.
            if not documents and path in paths:
                raise Invalid("it holds no document")
            if documents and all(map(is_wrapped, documents)):
                work = choose([item for each in documents for item in unpage(each)], "Work", name, namespace)
                documents, found.namespace = [work["spec"]], dig(work, "metadata", "namespace")
            for number, document in enumerate(documents, 1):
                with prefix_errors(f"document {number}"):
                    found.add(document)
    if not found.manifests:
        raise Invalid("the files hold no Kubernetes object; to remove a work's objects, use `works remove`")
    return found


def find_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.name in _KUSTOMIZATIONS:
            raise Invalid(f"{path}: this is Kustomize's input; pipe `kubectl kustomize {path.parent}` to -f -")
    for path in paths:
        if path != STDIN and path.expanduser().is_dir():
            yield from find_files(sorted(filter(_is_wanted, path.expanduser().iterdir())))
        else:
            yield path


def _is_wanted(path: Path) -> bool:
    """Hidden entries are other tools' own, such as .github, or the second copy in a mounted ConfigMap."""
    if path.name.startswith("."):
        return False
    return not path.is_symlink() if path.is_dir() else path.suffix.lower() in _SUFFIXES


def _check_labels(manifest: Manifest) -> None:
    """Every cluster would refuse an unquoted `1.30` or `no`, but only after the work was stored."""
    for path in (f"{metadata}.{part}" for metadata in _METADATA_PATHS for part in ("labels", "annotations")):
        if isinstance(values := dig(manifest, *path.split(".")), dict):
            with prefix_errors(path):
                _TEXTS.validate_python(values)
