"""Chooses the cluster's id and writes its identity claims.

An id claim that is invalid, ambiguous or changed is an error for an admin to fix. The agent never overwrites one.
"""

import uuid

from claims_agent.errors import AgentError, KubeError
from claims_agent.kube.api import NAMESPACES, KubeApi, Resource
from claims_agent.observe.claims import ATTESTATION_NAMES, ByKind, claimed_ids, delete_claims, write_claim
from registry.schema.base import quote
from registry.schema.claims import CLUSTER_SET_CLAIM, ID_CLAIMS
from registry.schema.names import check_cluster_id


def claimed_id(by_kind: ByKind, disowned: str | None = None) -> str | None:
    ids = {value: location for value, location in claimed_ids(by_kind).items() if value != disowned}
    if len(ids) > 1:
        details = " but ".join(f"{location} is {quote(value)}" for value, location in ids.items())
        raise AgentError(f"the cluster's id claims disagree: {details}; delete or correct the wrong one")
    for value, location in ids.items():
        try:
            return check_cluster_id(value)
        except ValueError as error:
            raise AgentError(f"{location}: {error}; correct it, or delete it to use the UID of kube-system") from None
    return None


def default_id(api: KubeApi, disowned: str | None) -> str:
    if disowned:
        return str(uuid.uuid4())  # A clone shares the UID of kube-system with its original.
    namespace = api.get(NAMESPACES, "kube-system")
    if namespace is None:
        raise KubeError(404, "the namespace kube-system does not exist yet")
    return str(namespace["metadata"]["uid"])


def write_identity(api: KubeApi, by_kind: ByKind, cluster_id: str, cluster_set: str | None = None) -> None:
    """Create the id claims that are missing, in each kind, and set the cluster set's name if it is given."""
    for resource, claims in by_kind.items():
        for name in ID_CLAIMS:
            if name not in claims:
                _create(api, resource, name, cluster_id)
        current = claims.get(CLUSTER_SET_CLAIM)
        if cluster_set and not (current and current.value == cluster_set):
            write_claim(api, resource, CLUSTER_SET_CLAIM, cluster_set)


def _create(api: KubeApi, resource: Resource, name: str, value: str) -> None:
    try:
        api.create(resource, resource.new(name, spec={"value": value}))
    except KubeError as error:
        if error.status != 409:  # On a 409, the informer delivers the other writer's value, which is then checked.
            raise


def drop_membership_claims(api: KubeApi) -> None:
    delete_claims(api, (CLUSTER_SET_CLAIM, *ATTESTATION_NAMES))
