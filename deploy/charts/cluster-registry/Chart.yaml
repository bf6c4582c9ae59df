apiVersion: v2
name: cluster-registry
description: The source of truth for a fleet of Kubernetes clusters.
version: 0.1.0
appVersion: 0.1.0
