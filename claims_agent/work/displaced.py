"""Finds what an edit on the cluster put in the place of something in the manifest.

Server-side apply only adds and overwrites. If a port's number was edited, it adds the manifest's port beside the edited
one, and the API server refuses the two for having one name. So what displaced a part of the manifest must be removed in
the same write.
"""

from collections.abc import Iterator

from claims_agent.kube.api import Object
from claims_agent.work.managed_fields import Pair, Path, entry_at, key_of, pairs, we_manage


def edited_entries(body: Object, live: Object) -> list[Path]:
    """The entries of keyed lists that are the manifest's own, with another key."""
    return [path for pair in pairs(body, live) if pair.keys for path in _edited(pair, live, even_unnamed=False)]


def in_the_way(body: Object, live: Object, refusal: str) -> list[Path]:
    """After the API server refused the merged object with this message: what to remove for the manifest to fit."""
    return [
        path
        for pair in pairs(body, live)
        for path in (_edited(pair, live, even_unnamed=True) if pair.keys else _alternatives(pair, refusal))
    ]


def _edited(pair: Pair, live: Object, *, even_unnamed: bool) -> Iterator[Path]:
    found = {step: entry_at(pair.wanted, step) for step in pair.keys if entry_at(pair.live, step)}
    missing = [each for each in pair.wanted if isinstance(each, dict) and each not in found.values()]
    for step in (step for step, ours in found.items() if ours is None and not we_manage(live, (*pair.path, step))):
        theirs, key = entry_at(pair.live, step) or {}, key_of(step)
        for ours in missing:
            rest = {name: value for name, value in ours.items() if name not in key}
            same_name = ours.get("name") == theirs.get("name") and ("name" in ours or even_unnamed)
            same_position = pair.wanted.index(ours) == pair.live.index(theirs)
            if same_name or (same_position and _includes(theirs, rest)):
                yield (*pair.path, step)
                break


def _includes(live: object, wanted: object) -> bool:
    """Equal, apart from the fields that the API server or a controller added."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(_includes(live.get(name), value) for name, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) >= len(wanted) and all(map(_includes, live, wanted))
    return live == wanted


def _alternatives(pair: Pair, refusal: str) -> Iterator[Path]:
    """Fields that exclude one of the manifest's, such as a volume's other source, or `valueFrom` beside `value`."""
    changed = [
        name
        for name, value in pair.wanted.items()
        if name not in pair.live or (isinstance(value, str) and value != pair.live[name])
    ]
    if not changed or not pair.path:
        return
    # Of two fields that exclude each other, the message names only one.
    ours_is_named = any(f".{name}: Forbidden: may not specify more than" in refusal for name in changed)
    for name, value in pair.live.items():
        is_named = f".{name}: " in refusal or f"`{name}` is not empty" in refusal
        if name not in pair.wanted and (is_named or (ours_is_named and isinstance(value, dict))):
            yield (*pair.path, f"f:{name}")
