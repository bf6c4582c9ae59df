"""Maps revisions to resourceVersions, which clients read as 64-bit integers.

One change in the registry can be several events here, so each revision has a range of versions, one for each step. They
rise, so a watch that is cut between two events resumes at the next. A restore moves revisions up to the time in
microseconds, which leaves room for fewer steps. Events past the end of a phase share its last version, and a watch that
resumes there gets them again: a phase writes each object once, so that does no harm.
"""

from enum import IntEnum

_RESTORED = 10**12
"""No registry counts this far, and every restore jumps past it."""
_STEPS, _STEPS_ONCE_RESTORED = 100_000, 1000
_FIRST_RESTORED_VERSION = _RESTORED * _STEPS


class Phase(IntEnum):
    """Temporary slices are added, objects are written, and leftovers are deleted. Each has a quarter of the steps."""

    BRIDGING, WRITING, REMOVING = range(3)


def version_at(revision: int, phase: Phase, step: int) -> int:
    first = _first_version(revision)
    quarter = (_first_version(revision + 1) - first) // 4
    return first + phase * quarter + min(step, quarter - 1)


def version_after(revision: int) -> int:
    """Past every event of this revision, as for a list or a bookmark."""
    return _first_version(revision + 1) - 1


def revision_of(version: int) -> int:
    if version < _FIRST_RESTORED_VERSION:
        return version // _STEPS
    return _RESTORED + (version - _FIRST_RESTORED_VERSION) // _STEPS_ONCE_RESTORED


def last_whole_revision(version: int) -> int:
    """The newest revision of which a reader at this version has seen every event."""
    return max(0, revision_of(version + 1) - 1)


def last_whole_step(version: int) -> int:
    """The newest version of which a reader at this one has seen every event."""
    shared = (version_at(revision_of(version), phase, _STEPS) for phase in Phase)
    return version - 1 if version in shared else version


def _first_version(revision: int) -> int:
    return min(revision, _RESTORED) * _STEPS + max(0, revision - _RESTORED) * _STEPS_ONCE_RESTORED
