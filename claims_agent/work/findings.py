"""What an error means for a work, in the Work API's words."""

from claims_agent.kube.errors import KubeError
from registry.schema.errors import Refusal
from registry.schema.work_protocol import Finding, no

_IMMUTABLE_WORDS = ("immutable", "Forbidden: updates to ", "may not change", "may not be changed", "cannot change")


def is_passing(error: KubeError) -> bool:
    """The API server is away or busy, which says nothing about any work."""
    return error.status in (0, 401, 429)


def failure(error: KubeError | Refusal, *, privileged: bool, secret: bool = False) -> Finding:
    """The API server quotes the values that it refuses, so its words about a Secret are not passed on."""
    if isinstance(error, Refusal):
        return no(error.code, error.detail)
    if error.status == 422 and any(word in error.message for word in _IMMUTABLE_WORDS):
        advice = "an immutable field would change; give the object a new name, or delete it on the cluster"
        return no("ImmutableField", advice if secret else f"{advice}: {error.message}")
    reason = "Forbidden" if error.status == 403 else "AppliedManifestFailed"
    if secret and not (error.status == 404 or _lacks_rights(error)):
        return no(reason, f"the API server answered {error.status}; its message may quote the Secret and is withheld")
    return no(reason, error.message + remedy(error, privileged=privileged))


def remedy(error: KubeError | Refusal, *, privileged: bool) -> str:
    """To follow the error's own words."""
    if privileged and isinstance(error, KubeError) and _lacks_rights(error):
        return "; what an admin wrote runs with the agent's own rights: set features.work.adminWorks=true in its chart"
    return ""


def _lacks_rights(error: KubeError) -> bool:
    return error.status == 403 and "cannot " in error.message and "User " in error.message
