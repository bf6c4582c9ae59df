"""A team's works are applied by impersonating a ServiceAccount in the team's namespace.

The member cluster's admin decides, through RBAC, what that account may do.
"""

from claims_agent.kube.api import NAMESPACES, KubeApi
from registry.schema.errors import Forbidden
from registry.schema.names import RESERVED_PREFIX, is_dns_subdomain
from registry.schema.work_manifests import check_team_namespace, dig

SERVICE_ACCOUNT_ANNOTATION = RESERVED_PREFIX + "service-account"
DEFAULT_SERVICE_ACCOUNT = "default"


def impersonate_team(kube: KubeApi, namespace: str, agent_namespace: str) -> KubeApi:
    """Return a client with the team's permissions. Raises `Forbidden` for a namespace that no team may use.

    The account is named by an annotation on the Namespace. A team cannot edit that, so it cannot pick an account with
    more permissions.
    """
    check_team_namespace(namespace, agent_namespace)
    annotations = dig(kube.get(NAMESPACES, namespace), "metadata", "annotations") or {}
    account = annotations.get(SERVICE_ACCOUNT_ANNOTATION, DEFAULT_SERVICE_ACCOUNT)
    if not is_dns_subdomain(account):
        raise Forbidden(f"annotation {SERVICE_ACCOUNT_ANNOTATION} of namespace {namespace} names no ServiceAccount")
    return kube.impersonating(f"system:serviceaccount:{namespace}:{account}")
