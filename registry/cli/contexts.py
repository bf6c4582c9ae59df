"""Saved contexts: names for ways to reach a registry. The file holds paths to tokens, never a token."""

import os
import tempfile
from pathlib import Path

import typer
import yaml
from pydantic import Field

from registry.cli.files import blame, read_documents
from registry.schema.base import Model, quote
from registry.schema.errors import NotFound


class Context(Model):
    registry: str | None = None
    token_file: Path | None = None
    ca_file: Path | None = None
    data_dir: Path | None = None


class Contexts(Model):
    current: str | None = None
    contexts: dict[str, Context] = Field(default_factory=dict)

    def named(self, name: str) -> Context:
        if name not in self.contexts:
            raise NotFound(f"there is no context {quote(name)}; saved: {', '.join(self.contexts) or 'none'}")
        return self.contexts[name]


def contexts_file() -> Path:
    chosen = os.environ.get("CLUSTER_REGISTRY_CONTEXTS_FILE")
    return Path(chosen) if chosen else Path(typer.get_app_dir("cluster-registry"), "contexts.yaml")


def load_contexts() -> Contexts:
    path = contexts_file()
    documents = read_documents(path) if path.exists() else []
    with blame(path):
        return Contexts.model_validate(documents[0]) if documents else Contexts()


def save_contexts(contexts: Contexts) -> None:
    path = contexts_file().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        yaml.safe_dump(contexts.model_dump(mode="json", exclude_none=True), draft, sort_keys=False)
    Path(draft.name).replace(path)


def complete_context(incomplete: str) -> list[str]:
    return [name for name in load_contexts().contexts if name.startswith(incomplete)]
