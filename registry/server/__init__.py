"""The serving process: its settings, sockets, TLS, data directory and backups."""
