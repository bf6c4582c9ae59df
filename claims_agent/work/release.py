"""How far one generation of a work has come on this cluster, and which of its hooks that calls for.

A `Release` is kept in the AppliedWork, so that a hook runs once whatever happens to the agent. A generation is known by
the time at which its spec was written: registries and agents of 0.1.0 send and record that too.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from registry.schema.work_protocol import Order

Event = Literal["install", "upgrade", "rollback"]
Position = tuple[int, int]
"""A step's phase, and its wave. Steps are taken in this order."""

BEFORE, WAVES, AFTER, WHEN_AVAILABLE = range(4)


@dataclass
class Release:
    written_at: float = 0
    issued_at: float = 0
    """Of the desired state that began it."""
    newest_seen: float = 0
    """The AppliedWork's `written_at`. If that is later, an agent of 0.1.0 has applied a generation since."""
    newest_finished: float = 0
    """The `written_at` of the newest earlier release that was finished."""
    generation: int = 0
    """For a rollback, the one that it brings back. A registry of 0.1.0 does not say."""
    before: Event | None = None
    after: Event | None = None
    """Whose `pre-` and `post-` hooks run. With None, no hook does."""
    inherited: bool = False
    """An agent of 0.1.0 applied it, with its hooks as ordinary objects."""
    reached: Position | None = None
    """The last step that was begun."""
    finished: bool = False
    """Every step was taken. From then on, the objects are kept as they should be, and nothing waits."""

    succeeded: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    """These three hold the ids of hooks' runs, and `failed` also the cause."""
    running: tuple[str, str, str, str] | None = None
    """The key of the hook that is being waited for."""
    left_running: tuple[str, str, str, str] | None = None
    """The same, of an earlier release."""

    def has_reached(self, position: Position) -> bool:
        return self.finished or (self.reached is not None and self.reached >= position)


def uninstalled(newest_seen: float) -> Release:
    """For a work whose removal has begun. If that is called off, the work is installed anew."""
    return Release(newest_seen=newest_seen, before="install", after="install")


def release_for(
    desired: Order, last: Release | None, newest_seen: float, *, has_objects: bool, takes_over: Callable[[], bool]
) -> Release:
    """The release to go on with, or a new one. `takes_over` tells whether the work adopts a workload that exists."""
    generation = desired.restores or desired.generation or 0
    if last and last.newest_seen < newest_seen:
        last = None
    if last and last.written_at == desired.written_at:
        last.generation = generation or last.generation
        return last
    release = Release(
        desired.written_at, desired.issued_at, max(newest_seen, desired.written_at), generation=generation
    )
    if last:
        release.newest_finished = max(last.newest_finished, last.written_at if last.finished else 0)
        release.left_running = last.running or last.left_running
    installing = last is not None and last.after == "install" and not last.finished
    if not has_objects or (last and last.before == "install" and not last.finished and not _began_waves(last)):
        release.before = release.after = "upgrade" if takes_over() else "install"
    elif last is None and desired.written_at <= newest_seen:
        release.inherited = release.finished = True
    else:
        is_old = desired.written_at < newest_seen or desired.written_at == release.newest_finished
        release.before = None if is_old else _change(desired.restores, last)
        release.after = "install" if installing else release.before
    return release


def _began_waves(release: Release) -> bool:
    return release.reached is not None and release.reached[0] >= WAVES


def _change(restores: int | None, last: Release | None) -> Event | None:
    if restores is None:
        return "upgrade"
    if last is None or not last.generation or restores < last.generation:
        return "rollback"
    # This cluster never got what is being rolled back.
    return None if restores == last.generation and last.finished else "upgrade"
