"""Keeps one consumer's Secrets, each with a fresh gateway token for one member.

It runs apart from the copying of profiles, so that a failure there lets no token expire. The registry decides when a
token is renewed, so the mirror's clock does not matter and a restart rewrites nothing.
"""

import threading
import time
from collections.abc import Collection, Iterable

import structlog

from claims_agent.errors import AgentError
from claims_agent.kube.api import SECRETS, KubeApi, key_of
from claims_agent.kube.informer import Informer
from claims_agent.workers import StopSignal, Workers
from registry.mirror.manifests import PROFILES
from registry.mirror.reconciler import ReconcileResult, TakenNames
from registry.mirror.secret_manifests import Member, SecretFormat, is_current, kept_fields, member_of
from registry.mirror.target import NameTaken
from registry.schema.access import MAX_GATEWAY_TOKENS, GatewayToken, IssuedGatewayTokens
from registry.schema.multicluster import Object
from registry.schema.names import is_dns_label

_DEBOUNCE_SECONDS = 0.1
_MAX_REFRESH_SECONDS = 30.0

log = structlog.get_logger()


class SecretController:
    def __init__(
        self, registry: KubeApi, cluster: KubeApi, format_: SecretFormat, ttl_seconds: int, stop: StopSignal
    ) -> None:
        self._registry = registry
        self._cluster = cluster
        self._format = format_
        self._ttl_seconds = ttl_seconds
        self._stop = stop
        self._changed = threading.Event()
        self._taken = TakenNames()
        self._tokens: dict[str, GatewayToken] = {}
        self._refresh_at = 0.0

    def run_once(self) -> ReconcileResult:
        secrets = self._cluster.list(SECRETS, self._format.namespace, labelSelector=self._format.selector)
        return self._reconcile(map(member_of, self._registry.list(PROFILES)), secrets, refresh=True)

    def start(self, workers: Workers) -> None:
        notify, where = self._changed.set, self._format
        members = Informer(self._registry, PROFILES, member_of, notify)
        secrets = Informer(
            self._cluster, SECRETS, kept_fields, notify, namespace=where.namespace, label_selector=where.selector
        )
        members.start(workers)
        secrets.start(workers)
        workers.repeat(f"{where.consumer} secrets", lambda: self._step(members, secrets))

    def _step(self, members: Informer[Member], secrets: Informer[Object]) -> None:
        if members.has_synced.is_set() and secrets.has_synced.is_set():
            refresh = time.monotonic() >= self._refresh_at
            result = self._reconcile(members.snapshot().values(), secrets.snapshot().values(), refresh=refresh)
            self._taken.warn_of_new(result)
            if result.failures:
                raise result.failures[0]
        self._stop.sleep(max(1.0, self._refresh_at - time.monotonic()), self._changed)
        self._stop.sleep(_DEBOUNCE_SECONDS)

    def _reconcile(self, members: Iterable[Member], secrets: Iterable[Object], *, refresh: bool) -> ReconcileResult:
        """A member whose gateway is off keeps its Secret, or Argo CD might delete its applications."""
        by_name = {member.name: member for member in members}
        current = {self._format.cluster_of(secret): secret for secret in secrets}
        reachable = {name for name, member in by_name.items() if member.gateway}
        if refresh:
            self._tokens = self._fetch(reachable)
            self._refresh_at = time.monotonic() + min(_MAX_REFRESH_SECONDS, self._ttl_seconds / 6)
        elif new := reachable - (self._tokens.keys() & current.keys()):
            self._tokens |= self._fetch(new)
        wanted = {
            name: self._format.secret(by_name[name], self._tokens[name]) for name in reachable & self._tokens.keys()
        }
        result = ReconcileResult()
        result.attempt(
            self._put,
            [each for name, each in wanted.items() if not (name in current and is_current(current[name], each))],
        )
        if missing := current.keys() - by_name.keys():
            # The cache may be stale. The registry must answer now, and give no token for the cluster.
            gone = missing - self._fetch(set(filter(is_dns_label, missing))).keys()
            result.attempt(self._remove, [current[name] for name in gone])
        return result

    def _fetch(self, clusters: Collection[str]) -> dict[str, GatewayToken]:
        """It asks even for no cluster, which checks the mirror's own token."""
        names = sorted(clusters)
        tokens: dict[str, GatewayToken] = {}
        for start in range(0, len(names) or 1, MAX_GATEWAY_TOKENS):
            body = {"clusters": names[start : start + MAX_GATEWAY_TOKENS], "ttlSeconds": self._ttl_seconds}
            issued = IssuedGatewayTokens.model_validate(self._registry.request("POST", "/v1/gateway-tokens", body=body))
            if issued.role == "admin":
                raise AgentError(
                    "the Secrets would act in members as this admin token does; "
                    "run the mirror with a viewer token that is named for their consumer"
                )
            tokens |= {each.cluster: each for each in issued.items}
        return tokens

    def _put(self, wanted: Object) -> None:
        live = self._get(wanted)
        if live is None:
            self._cluster.create(SECRETS, {"apiVersion": SECRETS.api_version, "kind": SECRETS.kind, **wanted})
        elif not self._format.owns(live):
            raise NameTaken(f"Secret {key_of(wanted)} exists and is not this mirror's; it is left alone")
        elif is_current(live, wanted):
            return
        else:
            annotations = live["metadata"].get("annotations", {}) | wanted["metadata"]["annotations"]
            metadata = live["metadata"] | wanted["metadata"] | {"annotations": annotations}
            self._cluster.update(SECRETS, live | {"metadata": metadata, "data": live.get("data", {}) | wanted["data"]})
        log.info("written", kind=SECRETS.kind, name=key_of(wanted))

    def _remove(self, secret: Object) -> None:
        live = self._get(secret)
        if live and self._format.owns(live) and "deletionTimestamp" not in live["metadata"]:
            self._cluster.delete(SECRETS, live["metadata"]["name"], self._format.namespace, uid=live["metadata"]["uid"])
            log.info("pruned", kind=SECRETS.kind, name=key_of(secret))

    def _get(self, secret: Object) -> Object | None:
        self._stop.check()
        return self._cluster.get(SECRETS, secret["metadata"]["name"], self._format.namespace)
