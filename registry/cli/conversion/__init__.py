"""`convert`: the policies of Open Cluster Management, Karmada and KubeFleet, as documents.

A policy is read only through `fields.Fields`, which records each read. Whatever was not read is reported, so a field
that a later release of those tools adds is never dropped silently.
"""
