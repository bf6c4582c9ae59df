"""Delivery: what a placement chose is made to happen on the members. docs/delivery.md is the manual."""
