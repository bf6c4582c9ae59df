"""Keeps a fresh identity token in a ClusterProperty, beside the issuer and keys that verify it offline."""

import time
from collections.abc import Callable

from claims_agent.kube.api import KubeApi, Resource
from claims_agent.observe.claims import ATTESTATION, ATTESTATION_ISSUER, ATTESTATION_JWKS, Claim, write_claim
from registry.client.agent import AgentSession
from registry.client.agent_connection import read_reply
from registry.schema import jose
from registry.schema.identity import ATTESTATION_AUDIENCE, MAX_IDENTITY_SECONDS, KeySet


class Attestation:
    def __init__(self, api: KubeApi, session: AgentSession, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._session = session
        self._clock = clock
        self._values: dict[str, str] = {}
        self._inputs: object = None
        self._renew_at = 0.0

    def reconcile(self, resource: Resource, current: dict[str, Claim], inputs: object) -> None:
        """Renew the token at half its lifetime or when `inputs` change, and correct any property that differs."""
        if inputs != self._inputs or self._clock() >= self._renew_at:
            self._values = self._fetch()
            self._inputs, self._renew_at = inputs, self._clock() + MAX_IDENTITY_SECONDS / 2
        for name, value in self._values.items():
            # An Open Cluster Management agent would copy it otherwise, and its hub refuses a value this long.
            if current.get(name) != Claim(value, spoke_only=True):
                write_claim(self._api, resource, name, value, spoke_only=True)

    def _fetch(self) -> dict[str, str]:
        """Return the properties in the order to write them: a reader must never find a token before its key."""
        token = self._session.identity(ATTESTATION_AUDIENCE, MAX_IDENTITY_SECONDS).token
        keys = read_reply(self._session.connection.request("GET", "/v1/jwks"), KeySet)
        issuer = jose.unsafe_peek(token)[1]["iss"]  # It came over verified TLS.
        return {ATTESTATION_JWKS: keys.encode().decode(), ATTESTATION_ISSUER: issuer, ATTESTATION: token}
