"""Follows the change log into memory, orders writes against that view, and feeds watchers."""
