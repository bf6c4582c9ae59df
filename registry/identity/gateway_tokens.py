"""Gateway tokens: short-lived stand-ins for an API token, each good only for one cluster's gateway.

None is stored. The MAC covers the API token's secret hash and the cluster's creation, so a gateway token ends with
either. Asking again gives the same token until half its life is over, so a controller can simply keep the latest.
"""

import hmac
import zlib
from dataclasses import replace

from registry.fleet.fleet import Fleet
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.identity.api_tokens import PREFIX as API_TOKEN_PREFIX
from registry.identity.api_tokens import ApiTokens, TokenRecord
from registry.identity.callers import User
from registry.identity.sealing import Sealer
from registry.schema.access import GatewayToken, GatewayTokenRequest, IssuedGatewayTokens
from registry.schema.base import timestamp
from registry.schema.errors import Forbidden, Unauthenticated

PREFIX = "crg1."


class GatewayTokens:
    def __init__(self, fleet: Fleet, sealer: Sealer, api_tokens: ApiTokens) -> None:
        self._clock = fleet.clock
        self._sealer = sealer
        self._api_tokens = api_tokens
        self._clusters = fleet.table(CLUSTER)

    def issue(self, request: GatewayTokenRequest, bearer: str) -> IssuedGatewayTokens:
        if not bearer.startswith(API_TOKEN_PREFIX):
            raise Forbidden("a gateway token stands in for an API token; an OIDC token is short-lived as it is")
        parent = self._api_tokens.record_of(bearer)
        user, now, half = self._api_tokens.user_of(parent), int(self._clock.now()), request.ttl_seconds // 2
        items = []
        for cluster in map(self._clusters.get, request.clusters):
            if cluster and cluster.membership == "Member" and user.sees_set(cluster.cluster_set):
                # Each cluster has its own moment of renewal, so that a fleet's tokens do not all change at once.
                expires = now - (now + zlib.crc32(cluster.name.encode())) % half + 2 * half
                if parent.expires_at:
                    expires = min(expires, int(parent.expires_at.timestamp()))
                token = self._token(parent, cluster, str(expires))
                items.append(GatewayToken(cluster=cluster.name, token=token, expires_at=timestamp(expires)))
        return IssuedGatewayTokens(role=parent.role, items=items)

    def authenticate(self, bearer: str) -> User:
        token_id, _, rest = bearer.removeprefix(PREFIX).partition(".")
        name, _, rest = rest.partition(".")
        expires = rest.partition(".")[0]
        parent, cluster = self._api_tokens.tokens.get(token_id), self._clusters.get(name)
        if not (
            parent and cluster and hmac.compare_digest(bearer.encode(), self._token(parent, cluster, expires).encode())
        ):
            raise Unauthenticated("the gateway token is not known: it is mistyped, or its API token or cluster is gone")
        if int(expires) <= self._clock.now():
            raise Unauthenticated(f"the gateway token expired at {timestamp(int(expires)).isoformat()}")
        return replace(self._api_tokens.user_of(parent), only_gateway_of=name)

    def _token(self, parent: TokenRecord, cluster: ClusterRecord, expires: str) -> str:
        text = f"{PREFIX}{parent.id}.{cluster.name}.{expires}"
        return f"{text}.{self._sealer.tag('gateway-token', f'{text} {cluster.created} {parent.secret_hash}')}"
