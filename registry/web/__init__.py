"""The HTTP API: the app, its routes, and the checks that every request passes. `registry.server` runs it."""
