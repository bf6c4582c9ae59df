"""A resourceVersion is a revision followed by a step number.

One change in the registry can be several events here. Each has its own version, in rising order, so a watch that is cut
between two of them resumes at the next.
"""

STEPS = 100_000

# The first step of each phase of a change: temporary slices are added, objects are written, leftovers are deleted.
BRIDGING, WRITING, REMOVING = 0, 25_000, 50_000


def version_at(revision: int, step: int) -> int:
    return revision * STEPS + step


def version_after(revision: int) -> int:
    """Past every event of this revision, as for a list or a bookmark."""
    return version_at(revision, STEPS - 1)


def last_whole_revision(version: int) -> int:
    """The newest revision of which a reader at this version has seen every event."""
    return max(0, (version + 1) // STEPS - 1)
