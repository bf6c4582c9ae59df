"""What the gateway stores. Both kinds are keyed by the cluster's name."""

from registry.fleet.view import Kind, Record
from registry.schema.base import Model


class Peer(Model):
    """How the registry's other processes reach one of them."""

    host: str
    port: int
    sealed_identity: str
    """Its certificate and key, which both ends of a link present. So only the registry's processes can be either."""


class TunnelRecord(Record):
    """Where a cluster's tunnel is. It outlives a process that crashes, until the agent has dialled again."""

    id: str
    peer: Peer


class UsageRecord(Record):
    """An audit entry belongs to a change, and this is what a use of the gateway changes."""

    entries: int


TUNNEL = Kind("GatewayTunnel", TunnelRecord)
USAGE = Kind("Gateway", UsageRecord)
