apiVersion: v2
name: cluster-registry-mirror
description: Keeps a cluster registry's ClusterProfiles, PlacementDecisions and gateway Secrets in this cluster.
version: 0.1.0
appVersion: 0.1.0
