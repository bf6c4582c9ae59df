"""The cluster-registry command."""
