"""The answers to `kubectl auth whoami` and `kubectl auth can-i`: what these routes would do for the caller."""

import re
from typing import Any

from registry.identity.callers import User
from registry.schema.base import Model
from registry.schema.errors import Forbidden
from registry.schema.multicluster import GROUP, Object
from registry.schema.names import RESERVED_PREFIX
from registry.web.kubernetes.decisions import Decisions
from registry.web.kubernetes.discovery import VERBS
from registry.web.kubernetes.namespaces import Namespaces
from registry.web.kubernetes.profiles import Profiles

AUTHENTICATION, AUTHORIZATION = "authentication.k8s.io", "authorization.k8s.io"

_REVIEWS = {
    AUTHENTICATION: ["selfsubjectreviews"],
    AUTHORIZATION: ["selfsubjectaccessreviews", "selfsubjectrulesreviews"],
}
_URLS = ["/api", "/api/*", "/apis", "/apis/*", "/healthz", "/openapi/*", "/readyz", "/version", "/version/"]
_ANY_URL = re.compile("|".join(_URLS).replace("*", ".*"))


class ResourceAttributes(Model):
    namespace: str = ""
    verb: str = ""
    group: str = ""
    resource: str = ""
    subresource: str = ""
    name: str = ""


class NonResourceAttributes(Model):
    path: str = ""
    verb: str = ""


class AccessQuestion(Model):
    resource_attributes: ResourceAttributes | None = None
    non_resource_attributes: NonResourceAttributes | None = None


class RulesQuestion(Model):
    namespace: str = ""


def user_info(user: User) -> Object:
    limits = {"cluster-sets": user.cluster_sets, "namespaces": user.namespaces}
    extra = {RESERVED_PREFIX + name: sorted(names) for name, names in limits.items() if names is not None}
    info = {"username": user.name, "uid": user.actor, "groups": [f"cluster-registry:role:{user.role}"]}
    return {"userInfo": info | ({"extra": extra} if extra else {})}


def access_of(user: User, question: AccessQuestion) -> Object:
    try:
        if question.resource_attributes:
            _require_resource(user, question.resource_attributes)
        else:
            _require_url(question.non_resource_attributes or NonResourceAttributes())
    except Forbidden as refusal:
        return {"allowed": False, "reason": refusal.detail}
    return {"allowed": True}


def rules_of(user: User, question: RulesQuestion) -> Object:
    plurals = {
        Profiles.plural: user.sees_set(question.namespace),
        Decisions.plural: user.sees_namespace(question.namespace),
    }
    rules: list[dict[str, Any]] = [
        *({"verbs": ["create"], "apiGroups": [group], "resources": kinds} for group, kinds in _REVIEWS.items()),
        *({"verbs": VERBS, "apiGroups": [GROUP], "resources": [each]} for each, seen in plurals.items() if seen),
        {"verbs": VERBS, "apiGroups": [""], "resources": [Namespaces.plural]},
    ]
    return {
        "resourceRules": rules,
        "nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": _URLS}],
        "incomplete": False,
    }


def _require_resource(user: User, asked: ResourceAttributes) -> None:
    kind = (asked.group, asked.resource)
    if asked.verb == "create" and asked.resource in _REVIEWS.get(asked.group, ()) and not asked.subresource:
        return
    if asked.subresource or kind not in ((GROUP, Profiles.plural), (GROUP, Decisions.plural), ("", Namespaces.plural)):
        raise Forbidden("the registry serves only clusterprofiles, placementdecisions and namespaces")
    if asked.verb not in VERBS:
        raise Forbidden("this API is read-only")
    # A list across namespaces is always allowed, and leaves out what the token does not reach.
    if asked.resource == Profiles.plural and asked.namespace:
        user.require_set(asked.namespace)
    elif asked.resource == Decisions.plural and asked.namespace:
        user.require_namespace(asked.namespace)
    elif asked.resource == Namespaces.plural and asked.name and not user.sees_namespace(asked.name):
        user.require_set(asked.name)


def _require_url(asked: NonResourceAttributes) -> None:
    if asked.verb != "get" or not _ANY_URL.fullmatch(asked.path):
        raise Forbidden("not a request of the Kubernetes API; the token's role decides the registry's other routes")
