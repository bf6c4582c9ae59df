"""As whom the agent acts for a team: a ServiceAccount of the team's namespace, which the member's admin empowers."""

from claims_agent.kube.api import NAMESPACES, KubeApi
from registry.schema.errors import Forbidden
from registry.schema.names import RESERVED_PREFIX, is_dns_subdomain
from registry.schema.work_manifests import check_team_namespace, dig

SERVICE_ACCOUNT_ANNOTATION = RESERVED_PREFIX + "service-account"
DEFAULT_SERVICE_ACCOUNT = "default"


def impersonate_team(kube: KubeApi, namespace: str, agent_namespace: str) -> KubeApi:
    """Raises `Forbidden` for a namespace that no team may have.

    The Namespace names the account, since a team cannot write that: it must not pick a stronger one for itself.
    """
    check_team_namespace(namespace, agent_namespace)
    annotations = dig(kube.get(NAMESPACES, namespace), "metadata", "annotations") or {}
    account = annotations.get(SERVICE_ACCOUNT_ANNOTATION, DEFAULT_SERVICE_ACCOUNT)
    if not is_dns_subdomain(account):
        raise Forbidden(f"annotation {SERVICE_ACCOUNT_ANNOTATION} of namespace {namespace} names no ServiceAccount")
    return kube.impersonating(f"system:serviceaccount:{namespace}:{account}")
