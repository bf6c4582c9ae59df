"""The HTTP server: the app, its routes, and the process that serves them."""
