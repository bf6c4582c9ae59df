"""The fleet as code: the documents that `export` prints and `sync` reads."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from registry.schema import limits
from registry.schema.access import Names
from registry.schema.base import Flag, Input, Model, describe_errors, is_none
from registry.schema.clusters import ClusterSetSpec, ClusterSpec
from registry.schema.errors import Invalid
from registry.schema.job_pools import JobPoolSpec
from registry.schema.names import DnsLabel
from registry.schema.previews import Preview
from registry.schema.quotas import QuotaSpec
from registry.schema.standing import PlacementSpec
from registry.schema.works import WorkSpec

API_VERSION = "cluster-registry/v1"
MAX_DOCUMENTS = 50_000
MAX_SYNC_BYTES = limits.MAX_IMPORT_BODY_BYTES
MAX_SHOWN_BYTES = 8 * limits.MIB
MAX_WARNINGS = 100

DocumentKind = Literal["ClusterSet", "Cluster", "Quota", "Placement", "Work", "JobPool"]
SPEC_MODELS: dict[DocumentKind, type[Input]] = {
    "ClusterSet": ClusterSetSpec,
    "Cluster": ClusterSpec,
    "Quota": QuotaSpec,
    "Placement": PlacementSpec,
    "Work": WorkSpec,
    "JobPool": JobPoolSpec,
}
"""In the order in which they are written: each may refer to those before it."""
FLEET_WIDE_KINDS = ("ClusterSet", "Cluster")


class Metadata(Input):
    name: DnsLabel
    namespace: DnsLabel | None = Field(default=None, exclude_if=is_none)
    """Not for a ClusterSet or a Cluster. A Quota's defaults to its name."""
    rights: Literal["Team"] | None = Field(default=None, exclude_if=is_none)
    """Create the work or job pool with a team's permissions, even if an admin syncs it."""
    cluster_sets: Names | None = Field(default=None, exclude_if=is_none)
    """Create the placement, work or job pool as a token that reaches only these sets would."""


class Document(Input):
    api_version: Literal["cluster-registry/v1"]
    kind: DocumentKind
    metadata: Metadata
    spec: dict[str, Any]
    """The body of the kind's own route."""

    @classmethod
    def of(cls, kind: DocumentKind, name: str, namespace: str | None, spec: dict[str, Any], **more: Any) -> "Document":
        metadata = Metadata(name=name, namespace=namespace, **more)
        return cls(api_version="cluster-registry/v1", kind=kind, metadata=metadata, spec=spec)

    @property
    def namespace(self) -> str:
        """Empty for a kind that has none."""
        if self.kind in FLEET_WIDE_KINDS:
            return ""
        return self.metadata.namespace or (self.metadata.name if self.kind == "Quota" else "default")

    @property
    def key(self) -> str:
        """Distinguishes it among those of its kind. A namespace has one quota, whatever that is called."""
        if self.kind == "Quota":
            return self.namespace
        return f"{self.namespace}/{self.metadata.name}" if self.namespace else self.metadata.name

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"

    def parse_spec(self) -> Any:
        """The spec as its kind's model. Reading a document skips this, so an old client can export new fields."""
        if self.kind in FLEET_WIDE_KINDS and self.metadata.namespace:
            raise Invalid(f"metadata.namespace: a {self.kind} has none")
        if self.kind in (*FLEET_WIDE_KINDS, "Quota") and self.metadata.cluster_sets is not None:
            raise Invalid(f"metadata.clusterSets: a {self.kind} has none")
        if self.kind not in ("Work", "JobPool") and self.metadata.rights:
            raise Invalid(f"metadata.rights: a {self.kind} has none")
        try:
            return SPEC_MODELS[self.kind].model_validate(self.spec, by_name=False)
        except ValidationError as error:
            errors = [{**each, "loc": ("spec", *each["loc"])} for each in error.errors(include_url=False)]
            raise Invalid(describe_errors(errors)) from None


class SyncRequest(Input):
    documents: list[Document] = Field(min_length=1, max_length=MAX_DOCUMENTS)
    source: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,512}$")]
    """Names where the documents are kept. Each object that the sync creates is recorded as this source's."""
    prune: Flag = False
    """Delete this source's objects that no document names."""
    adopt: Flag = False
    """Record all that the documents name as this source's, whoever created it."""
    dry_run: Flag = False
    """Store nothing, and answer with each difference and a preview."""


class ObjectChange(Model):
    kind: DocumentKind
    key: str
    """`namespace/name`, or whichever of the two the kind has."""
    action: Literal["Create", "Update", "Adopt", "Delete"]
    before: dict[str, Any] | None = Field(default=None, exclude_if=is_none)
    after: dict[str, Any] | None = Field(default=None, exclude_if=is_none)
    """The specs, with Secrets' values redacted. Only in a dry run, and only for the first 8 MiB."""


class SyncResult(Model):
    changes: list[ObjectChange]
    """In the order in which they are made."""
    unchanged: int
    warnings: list[str] = Field(default_factory=list)
    preview: Preview | None = Field(default=None, exclude_if=is_none)
    """In a dry run, what would follow from all the changes together."""
