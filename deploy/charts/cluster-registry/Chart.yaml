apiVersion: v2
name: cluster-registry
description: The source of truth for a fleet of Kubernetes clusters.
version: 0.2.0
appVersion: 0.2.0
