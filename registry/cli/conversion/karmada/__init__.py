"""Karmada."""
