"""The feature `work`."""
