"""Keeps the registry's ClusterProfiles and PlacementDecisions in a cluster, for controllers that read them there."""
