"""Reads the state of the agent's cluster. Nothing here talks to the registry."""
