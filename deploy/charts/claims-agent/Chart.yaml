apiVersion: v2
name: claims-agent
description: Keeps this cluster's identity, claims and capacity in a cluster registry.
version: 0.1.0
appVersion: 0.1.0
