"""How members and the registry exchange services. Both directions send maps of changes, in which null removes a key.

A slice is sent separately from its export, so that one endpoint's change moves one slice. The models check only shapes:
the registry validates each item alone, so that a bad one does not block the rest.
"""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from registry.schema.agent import RunId
from registry.schema.base import Input, Model, PositiveCount, Time
from registry.schema.names import ClusterId
from registry.schema.services import Addressing, IpFamily, MultiClusterService, Protocol, ServiceProperties

PUBLICATION_TYPE = "cr-exports+jws"
EXPORTS_PATH = "/v1/agent/exports"
IMPORTS_PATH = "/v1/agent/imports"
IMPORT_CHANGES_PATH = "/v1/agent/imports/changes"

MAX_PUBLICATION_ITEMS = 100
MAX_PUBLICATION_ENDPOINTS = 5_000
MAX_WAIT_SECONDS = 25

Key = Annotated[str, Field(max_length=512)]


class Export(ServiceProperties):
    created_at: Time
    """The ServiceExport's `creationTimestamp`."""
    addressing: Addressing = "Pods"


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: str
    ready: bool = True
    serving: bool = True
    terminating: bool = False
    hostname: str | None = None
    zone: str | None = None
    node: str | None = None


class SlicePort(Model):
    protocol: Protocol = "TCP"
    port: int
    """The Service's port. Clusters may name it differently, so a slice goes by its number."""
    target: int
    """Where the endpoints listen."""


class Slice(Model):
    family: IpFamily = "IPv4"
    ports: tuple[SlicePort, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()


def digest_of(item: Export | Slice) -> str:
    return hashlib.sha256(item.encode()).hexdigest()[:24]


def service_of(key: str) -> str:
    """The `namespace/name` with which a member's key for an export or a slice begins."""
    return "/".join(key.split("/", 2)[:2])


class Publication(Input):
    id: ClusterId
    run: RunId
    epoch: PositiveCount
    sequence: PositiveCount
    """One more than the last that was stored in this epoch."""
    exports: dict[Key, Export | None] = Field(default_factory=dict, max_length=MAX_PUBLICATION_ITEMS)
    """By `namespace/name`. An export's slices go with it."""
    slices: dict[Key, Slice | None] = Field(default_factory=dict, max_length=MAX_PUBLICATION_ITEMS)
    """By `namespace/name/slice`."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if sum(len(each.endpoints) for each in self.slices.values() if each) > MAX_PUBLICATION_ENDPOINTS:
            raise ValueError(f"slices: one publication may hold at most {MAX_PUBLICATION_ENDPOINTS} endpoints")
        return self


class PublicationRequest(Input):
    publication: str
    """A `Publication` signed with the member's key, of type cr-exports+jws."""


class PublicationReceipt(Model):
    revision: int
    refused: dict[str, str] = Field(default_factory=dict)
    """Why, by key. A refused export stays as it was; a refused slice is removed, as its old endpoints may be gone."""


class Inventory(Model):
    """Digests of what the registry has stored from a member, so that an agent sends only what differs."""

    sequence: int
    """Of the last publication stored in the caller's epoch, or 0."""
    digests: dict[str, str]
    """Of each export and slice, by key."""


class Imports(Model):
    """A page of what a member imports, or changes to it. The member's own slices are left out."""

    revision: int
    """Ask for changes since this; of several pages, since the first's."""
    services: dict[str, MultiClusterService | None] = Field(default_factory=dict)
    """By `namespace/name`."""
    slices: dict[str, Slice | None] = Field(default_factory=dict)
    """By `namespace/name/cluster/slice`."""
    recovering: bool = False
    """The registry may just have been restored, so a service that it lacks may be about to be published again."""
    continue_: str | None = Field(default=None, alias="continue")
