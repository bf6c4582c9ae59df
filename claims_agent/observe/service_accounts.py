"""The public keys that verify this cluster's ServiceAccount tokens, which a member reports for workload identity."""

from collections.abc import Callable
from dataclasses import replace

import structlog
from pydantic import ValidationError

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi
from registry.schema.base import describe_invalid
from registry.schema.workload_identity import ServiceAccountIssuer

_REMEDIES = {
    403: "; the agent needs `get` on it as a non-resource URL",
    404: "; an API server serves it only if its --service-account-issuer is an https URL",
}
_MAX_CAUSE_LENGTH = 800

log = structlog.get_logger()


class ServiceAccountKeys:
    def __init__(self, api: KubeApi, on_change: Callable[[], object]) -> None:
        self.issuer: ServiceAccountIssuer | None = None
        """None until the first attempt to read it has ended."""
        self._api = replace(api.within(5), headers={"Accept": "application/jwk-set+json, application/json"})
        self._on_change = on_change

    def refresh(self) -> None:
        """Kubernetes offers no watch on the keys. A failure keeps the last ones, so an outage cuts off no workload."""
        found, last = {}, self.issuer or ServiceAccountIssuer()
        try:
            for field, path in (("issuer", "/.well-known/openid-configuration"), ("keys", "/openid/v1/jwks")):
                found[field] = self._api.request("GET", path).get(field)
            issuer = ServiceAccountIssuer.model_validate(found)
        except KubeError as error:
            cause = str(error)[:_MAX_CAUSE_LENGTH] + _REMEDIES.get(error.status, "")
            issuer = last.replace(problem=f"cannot read {path}: {cause}")
        except ValidationError as error:
            # The keys have changed, and the last ones may have been withdrawn.
            issuer = ServiceAccountIssuer(problem=f"cannot use the keys: {describe_invalid(error)[:_MAX_CAUSE_LENGTH]}")
        if issuer != self.issuer:
            log.info("ServiceAccount keys changed", keys=[key.kid for key in issuer.keys], problem=issuer.problem)
            self.issuer = issuer
            self._on_change()
