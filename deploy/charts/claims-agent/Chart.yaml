apiVersion: v2
name: claims-agent
description: Keeps this cluster's identity, claims and capacity in a cluster registry.
version: 0.2.0
appVersion: 0.2.0
