apiVersion: v2
name: cluster-registry-mirror
description: Keeps a cluster registry's ClusterProfiles, PlacementDecisions and gateway Secrets in this cluster.
version: 0.2.0
appVersion: 0.2.0
