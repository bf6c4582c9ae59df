"""Delivers workloads to the clusters that a placement chose. docs/delivery.md is the manual.

A work is a set of manifests, like a ManifestWork in Open Cluster Management. `works.py` takes it from the user.
`controller.py` queues it, and `reconciler.py` writes one assignment (the desired state) for each cluster, as
`planner.py` plans it. Agents fetch their assignments and report status through `agent_api.py`.

`job_pools/` has the same layout, for run-once jobs.
"""
