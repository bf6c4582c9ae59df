"""The project's own CRDs for ClusterProfile and PlacementDecision."""

from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable

import orjson

from registry.schema.documents import load_yaml
from registry.schema.multicluster import Object

# Those that 0.1.0 installed carry no mark, so they are known by a digest of their `versions`.
_OF_FIRST_RELEASE = {"f094c5544b1fa7c4", "0b8957288925115b"}


def definition_file(plural: str) -> Traversable:
    return files(__package__) / "crds" / f"{plural}.yaml"


def definition_of(plural: str) -> Object:
    definition: Object = load_yaml(definition_file(plural).read_bytes())
    return definition


def is_from_first_release(crd: Object) -> bool:
    """Whether a CRD is as the mirror of 0.1.0 installed it, and so is nobody else's work."""
    content = orjson.dumps(crd["spec"]["versions"], option=orjson.OPT_SORT_KEYS)
    return sha256(content).hexdigest()[:16] in _OF_FIRST_RELEASE
