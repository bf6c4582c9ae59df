"""Saved contexts: names for ways to reach a registry. The file holds paths to tokens, never a token."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from pydantic import AfterValidator, Field

from registry.cli.files import prefix_errors, read_mapping
from registry.schema.base import Input, quote
from registry.schema.errors import NotFound


def contexts_file() -> Path:
    chosen = os.environ.get("CLUSTER_REGISTRY_CONTEXTS_FILE")
    return Path(chosen).expanduser() if chosen else Path(typer.get_app_dir("cluster-registry"), "contexts.yaml")


_SavedPath = Annotated[Path, AfterValidator(lambda path: contexts_file().parent.absolute() / path.expanduser())]
"""As in a kubeconfig, a relative one starts from the file that names it."""


class Context(Input):
    registry: str | None = None
    token_file: _SavedPath | None = None
    ca_file: _SavedPath | None = None
    data_dir: _SavedPath | None = None


class Contexts(Input):
    current: str | None = None
    contexts: dict[str, Context] = Field(default_factory=dict)

    def named(self, name: str) -> Context:
        if name not in self.contexts:
            raise NotFound(f"there is no context {quote(name)}; saved: {', '.join(self.contexts) or 'none'}")
        return self.contexts[name]


def load_contexts() -> Contexts:
    path = contexts_file()
    saved = read_mapping(path, may_be_empty=True) if path.exists() else {}
    with prefix_errors(path):
        return Contexts.model_validate(saved, by_name=False)


def save_contexts(contexts: Contexts) -> None:
    import yaml  # Slow to import, and most commands never need it.

    path = contexts_file().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        yaml.safe_dump(contexts.model_dump(mode="json", exclude_none=True), draft, sort_keys=False)
    Path(draft.name).replace(path)


def complete_context(incomplete: str) -> list[str]:
    return [name for name in load_contexts().contexts if name.startswith(incomplete)]
