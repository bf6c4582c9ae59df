"""The cause of a move, as its events tell it."""

from typing import NamedTuple

from registry.store.events import Detail, Sets


class Cause(NamedTuple):
    text: str
    """It names nothing but the cluster concerned."""
    detail: Detail | None = None

    def after(self, effect: str) -> tuple[str, Detail | None]:
        """An event's message and detail."""
        detail = self.detail and self.detail._replace(message=f"{effect}: {self.detail.message}")
        return f"{effect}: {self.text}", detail


class Preemptor(NamedTuple):
    name: str
    """As the audit trail has it: `namespace/name`, after `job pool` if it is one."""
    namespace: str
    priority: int
    cluster_sets: Sets = ()
    """Those that a caller must reach to know of it."""

    @property
    def cause(self) -> Cause:
        """Like kube-scheduler, it does not name the preemptor to another team."""
        named = Detail(f"preempted by {self.name}, of priority {self.priority}", self.cluster_sets, self.namespace)
        return Cause(f"preempted by a workload of priority {self.priority}", named)
