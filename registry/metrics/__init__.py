"""Prometheus metrics: totals for the fleet and the process, and series that name objects."""

PREFIX = "cluster_registry"
