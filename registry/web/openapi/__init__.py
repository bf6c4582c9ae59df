"""Declares routes for the OpenAPI document, and builds it."""
