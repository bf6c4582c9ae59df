"""Builds the Secrets through which Argo CD and upstream's `secretreader` plugin reach members by the gateway."""

from abc import ABC, abstractmethod
from base64 import b64encode
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import orjson

from registry.mirror.manifests import MIRROR_LABEL
from registry.schema.access import GatewayToken
from registry.schema.base import time_text
from registry.schema.multicluster import GATEWAY_PROVIDER, Object
from registry.schema.names import RESERVED_PREFIX

_FORMAT_LABEL = RESERVED_PREFIX + "secret-for"
_EXPIRY_ANNOTATION = RESERVED_PREFIX + "expires-at"


class Member(NamedTuple):
    """What the Secrets need of a profile."""

    name: str
    labels: dict[str, str]
    gateway: Object | None
    """Its server and CA data. None while the gateway is off."""


def member_of(profile: Object) -> Member:
    providers = {each["name"]: each["cluster"] for each in profile["status"].get("accessProviders", ())}
    return Member(profile["metadata"]["name"], profile["metadata"]["labels"], providers.get(GATEWAY_PROVIDER))


@dataclass(frozen=True)
class SecretFormat(ABC):
    """One consumer's Secrets: one for each member, all in the consumer's namespace."""

    consumer: ClassVar[str]
    name_prefix: ClassVar[str] = ""
    mirror: str
    namespace: str

    @property
    def own_labels(self) -> dict[str, str]:
        return {MIRROR_LABEL: self.mirror, _FORMAT_LABEL: self.consumer}

    @property
    def selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.own_labels.items())

    def owns(self, secret: Object) -> bool:
        return bool(self.own_labels.items() <= secret["metadata"].get("labels", {}).items())

    def cluster_of(self, secret: Object) -> str:
        return str(secret["metadata"]["name"]).removeprefix(self.name_prefix)

    def secret(self, member: Member, token: GatewayToken) -> Object:
        metadata = {
            "name": self.name_prefix + member.name,
            "namespace": self.namespace,
            "labels": self._labels(member) | self.own_labels,
            "annotations": {_EXPIRY_ANNOTATION: time_text(token.expires_at)},
        }
        data = {key: b64encode(value.encode()).decode() for key, value in self._data(member, token.token).items()}
        return {"metadata": metadata, "data": data}

    def _labels(self, member: Member) -> dict[str, str]:
        return {}

    @abstractmethod
    def _data(self, member: Member, token: str) -> dict[str, str]: ...


class TokenSecrets(SecretFormat):
    """The plugin reads the Secret that the access provider's `clusterName` names."""

    consumer = "secretreader"

    def _data(self, member: Member, token: str) -> dict[str, str]:
        return {"token": token}


class ArgoSecrets(SecretFormat):
    # No cluster's name has a dot, so these cannot clash with token Secrets in the same namespace.
    consumer, name_prefix = "argocd", "cluster-registry."

    def _labels(self, member: Member) -> dict[str, str]:
        """The cluster's, for the cluster generator, except those that tell Argo CD what to do with the Secret."""
        special = ("argocd.argoproj.io/", "app.kubernetes.io/")
        labels = {key: value for key, value in member.labels.items() if not key.startswith(special)}
        return labels | {"argocd.argoproj.io/secret-type": "cluster"}

    def _data(self, member: Member, token: str) -> dict[str, str]:
        assert member.gateway
        authorities = member.gateway.get("certificate-authority-data")
        tls = {"insecure": False} | ({"caData": authorities} if authorities else {})
        config = orjson.dumps({"bearerToken": token, "tlsClientConfig": tls}).decode()
        return {"name": member.name, "server": member.gateway["server"], "config": config}


def kept_fields(secret: Object) -> Object:
    metadata = secret["metadata"]
    kept = {field: metadata.get(field, {}) for field in ("name", "namespace", "labels", "annotations")}
    return {"metadata": kept, "data": secret.get("data", {})}


def is_current(secret: Object, wanted: Object) -> bool:
    """Other keys and annotations do not count: Argo CD and its admins add some, such as `shard` and `project`."""
    held = kept_fields(secret)
    return bool(
        held["metadata"]["labels"] == wanted["metadata"]["labels"]
        and held["metadata"]["annotations"].items() >= wanted["metadata"]["annotations"].items()
        and held["data"].items() >= wanted["data"].items()
    )
