"""Gives the person in a verified OIDC token a role, or says why they have none."""

import re
from collections.abc import Iterable
from typing import Any

from registry.identity.callers import User, limit_to
from registry.identity.oidc_options import OidcOptions
from registry.schema.base import abbreviate, quote
from registry.schema.errors import Forbidden, Unauthenticated
from registry.schema.work_manifests import dig

_OBJECT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def user_of(claims: dict[str, Any], options: OidcOptions) -> User:
    name = _claim(claims, options.username_claim)
    if not (name and isinstance(name, str) and name.isprintable()):
        raise Unauthenticated(
            f"the OIDC token has no user name as printable text in its claim {options.username_claim}; "
            "ask for the scope that gives it, or change --oidc-username-claim"
        )
    if options.username_claim == "email" and claims.get("email_verified", True) is not True:
        raise Unauthenticated("the OIDC token's email is not verified")
    listed = _claim(claims, options.groups_claim)
    groups = [group for group in (listed if isinstance(listed, list) else [listed]) if isinstance(group, str)]
    for rule in options.roles:
        if rule.user == name or rule.group in groups:
            return User(name, f"oidc:{name}", rule.role, limit_to(rule.cluster_sets), limit_to(rule.namespaces))
    raise Forbidden(f"{name} has no role here: {_cause(name, groups, claims, options)}")


def _claim(claims: dict[str, Any], name: str) -> Any:
    """By its name, or else by a path with dots, as Keycloak's `realm_access.roles`."""
    return claims[name] if name in claims else dig(claims, *name.split("."))


def _cause(name: str, groups: list[str], claims: dict[str, Any], options: OidcOptions) -> str:
    by_user = f"give the role by `user`, which is matched with the claim {options.username_claim}"
    if near := next((rule.user for rule in options.roles if rule.user and rule.user.lower() == name.lower()), None):
        return f"the roles file has the user {quote(near)}, and case matters"
    # OpenID Connect Core, 5.6.2: the claim is elsewhere. The registry has no credential with which to fetch it.
    elsewhere = claims.get("_claim_names")
    if not groups and (claims.get("hasgroups") or (isinstance(elsewhere, dict) and options.groups_claim in elsewhere)):
        return (
            "they are in too many groups for the issuer to list (Entra's group overage); have it send only the "
            f"groups assigned to the application, use app roles with --oidc-groups-claim roles, or {by_user}"
        )
    if not groups:
        return (
            f"the token lists no groups in the claim {options.groups_claim}; have the issuer add them (Google never "
            f"does), name another claim with --oidc-groups-claim, or {by_user}"
        )
    if pair := _near_miss(groups, (rule.group for rule in options.roles if rule.group)):
        return (
            f"the token has the group {quote(pair[0])}, and the roles file has {quote(pair[1])}; they must be equal "
            "in case and in path, which Keycloak sends unless its mapper's 'Full group path' is off"
        )
    hint = "; Entra names a group by its object id" if all(map(_OBJECT_ID.fullmatch, groups)) else ""
    return f"they are in no group that has a role ({abbreviate(list(map(quote, groups)))}){hint}"


def _near_miss(held: list[str], granted: Iterable[str]) -> tuple[str, str] | None:
    """Only for the message: /sales/admins and /platform/admins are different groups, so neither may match `admins`."""

    def last_part(group: str) -> str:
        return group.rpartition("/")[2].lower()

    by_last_part = {last_part(group): group for group in granted}
    return next(((group, by_last_part[last_part(group)]) for group in held if last_part(group) in by_last_part), None)
