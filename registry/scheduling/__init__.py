"""Standing placements, the capacity that they reserve, and failover."""
