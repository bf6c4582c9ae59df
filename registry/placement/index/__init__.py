"""The fleet as the engine reads it: the live columns, and overlays that show them with hypothetical changes."""
