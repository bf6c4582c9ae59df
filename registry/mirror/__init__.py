"""Keeps ClusterProfiles, PlacementDecisions and Secrets for the gateway in a cluster, for the controllers there."""
