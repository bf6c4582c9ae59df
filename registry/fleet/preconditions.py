"""Entity tags and `If-Match`. A tag is the revision of an object's last edit by a caller."""

from registry.schema.errors import PreconditionFailed


def entity_tag(edited: int) -> str:
    return f'"{edited}"'


def check_if_match(if_match: str | None, edited: int | None) -> None:
    """Call inside the transaction. `edited` is None for an object that does not exist."""
    if if_match is None:
        return
    # A proxy that compresses replies marks their tags weak.
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
    if edited is None:
        raise PreconditionFailed("If-Match: the object does not exist")
    if tags.isdisjoint({"*", str(edited)}):
        raise PreconditionFailed(f"If-Match: the object was changed and its ETag is now {entity_tag(edited)}")
