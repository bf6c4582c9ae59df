"""Open Cluster Management."""
