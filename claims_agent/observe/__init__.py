"""What the agent sees of its cluster. Nothing here talks to the registry."""
