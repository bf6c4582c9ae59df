"""Kubernetes' rules for names, label keys and label values."""

import re
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from registry.schema.base import quote
from registry.schema.limits import MAX_LABELS

DEFAULT_CLUSTER_SET = "default"
RESERVED_PREFIX = "cluster-registry/"
REGION_LABEL = "topology.kubernetes.io/region"
ZONE_LABEL = "topology.kubernetes.io/zone"

# A pod with these counts against that standing placement's reservation. The namespace defaults to the pod's own.
PLACEMENT_LABEL = RESERVED_PREFIX + "placement"
PLACEMENT_NAMESPACE_LABEL = RESERVED_PREFIX + "placement-namespace"

_DNS_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_DNS_PART)
_DNS_SUBDOMAIN = re.compile(rf"{_DNS_PART}(?:\.{_DNS_PART})*")
_QUALIFIED = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?")
_ENDS = "starting and ending with a letter or digit"


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and _DNS_LABEL.fullmatch(text) is not None


def is_dns_subdomain(text: str) -> bool:
    return len(text) <= 253 and _DNS_SUBDOMAIN.fullmatch(text) is not None


def is_label_value(text: str) -> bool:
    return not text or (len(text) <= 63 and _QUALIFIED.fullmatch(text) is not None)


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_dns_subdomain(prefix))


def check_dns_label(text: str) -> str:
    if not is_dns_label(text):
        raise ValueError(f"{quote(text)} is not a DNS label: use 1 to 63 lower-case letters, digits or '-', {_ENDS}")
    return text


def check_dns_subdomain(text: str) -> str:
    if not is_dns_subdomain(text):
        raise ValueError(
            f"{quote(text)} is not a DNS subdomain: use 1 to 253 lower-case letters, digits, '-' or '.', {_ENDS}"
        )
    return text


@lru_cache(maxsize=1024)
def check_label_key(text: str) -> str:
    if not is_label_key(text):
        raise ValueError(
            f"{quote(text)} is not a valid key: use an optional DNS prefix and '/', "
            f"then 1 to 63 letters, digits, '-', '_' or '.', {_ENDS}"
        )
    return text


def check_label_value(text: str) -> str:
    if not is_label_value(text):
        raise ValueError(f"{quote(text)} is not a label value: use up to 63 letters, digits, '-', '_' or '.', {_ENDS}")
    return text


def check_cluster_id(text: str) -> str:
    """An id goes into label values and into DNS names under clusterset.local, where KEP-1645 allows it two labels."""
    if len(text) > 63 or text.count(".") > 1 or not is_dns_subdomain(text):
        raise ValueError(
            f"{quote(text)} is not a cluster id: use 1 to 63 lower-case letters, digits, '-' and at most one '.', "
            f"{_ENDS}"
        )
    return text


def check_namespaced_name(text: str) -> str:
    namespace, _, name = text.partition("/")
    if not (is_dns_label(namespace) and is_dns_label(name)):
        raise ValueError(f"{quote(text)} is not NAMESPACE/NAME, such as shop/web")
    return text


NamespacedName = Annotated[str, AfterValidator(check_namespaced_name)]
DnsLabel = Annotated[str, AfterValidator(check_dns_label)]
ClusterId = Annotated[str, AfterValidator(check_cluster_id)]
LabelKey = Annotated[str, AfterValidator(check_label_key)]
LabelValue = Annotated[str, AfterValidator(check_label_value)]
Labels = Annotated[dict[LabelKey, LabelValue], Field(max_length=MAX_LABELS)]
