"""Previews: what would follow from a write, or from the loss of some clusters."""

from pydantic import Field

from registry.schema.base import Input, Model, is_empty, is_none
from registry.schema.limits import MIB
from registry.schema.names import DnsLabel
from registry.schema.placement import Decision
from registry.schema.selectors import LabelSelector

MAX_LISTED = 10_000
MAX_LISTED_BYTES = 8 * MIB
"""Both are for each list of a preview."""
MAX_LISTED_VOLUMES = 20
MAX_NAMED_CLUSTERS = 20_000

DRY_RUN = "dryRun"


class SimulationRequest(Input):
    lose: LabelSelector
    """The clusters to take as gone, among those that the caller may see."""
    clusters: list[DnsLabel] | None = Field(default=None, max_length=MAX_NAMED_CLUSTERS)
    """Narrows `lose` to these names."""


class PlacementChange(Model):
    namespace: str
    name: str
    satisfied: bool
    """Whether it would be met afterwards. True of one that is deleted."""
    before: list[Decision]
    after: list[Decision]


class WorkOnCluster(Model):
    namespace: str
    work: str
    cluster: str


class Unlisted(Model):
    """How many entries each list lacks: those that the caller may not see, and those past the limit."""

    placements: int = 0
    unsatisfied: int = 0
    """How many of those placements would not be met."""
    removals: int = 0
    orphaned: int = 0
    protected: int = Field(default=0, exclude_if=is_empty)


class Preview(Model):
    """How the fleet would settle, if nothing else changed. Fields after `removals` are left out when empty."""

    placements: list[PlacementChange]
    """The one that is written, and each whose decisions or verdict would change. Those not met come first."""
    removals: list[WorkOnCluster]
    """The clusters that would delete a work's objects, once its handover is over."""
    protected: list[WorkOnCluster] = Field(default_factory=list, exclude_if=is_empty)
    """Further removals, which would wait for `:confirm-removals`."""
    orphaned: list[WorkOnCluster] = Field(default_factory=list, exclude_if=is_empty)
    """Where a work's objects would be left as they are, with nobody to manage them."""
    volumes: dict[str, list[str]] = Field(default_factory=dict, exclude_if=is_empty)
    """The volumes in the manifests of those works, by `namespace/work`."""
    unlisted: Unlisted | None = Field(default=None, exclude_if=is_none)
    lost_clusters: int | None = Field(default=None, exclude_if=is_none)
    """In a simulation, how many clusters were taken as gone."""

    @property
    def unsatisfied(self) -> int:
        return sum(not each.satisfied for each in self.placements) + (self.unlisted or Unlisted()).unsatisfied
