"""Writes that 0.1.0 would misapply, each with the word that its refusal names. They need `cluster-1` and `shop/web`."""

from tests.delivery.manifests import deployment

ROOT = "/v1/namespaces/shop"


def _work(cause, **fields):
    return cause, "PUT", f"{ROOT}/works/later", {"placement": "later", "manifests": [deployment("later")], **fields}


def _placement(cause, **fields):
    return cause, "PUT", f"{ROOT}/placements/later", {"clusters": ["nowhere"], **fields}


_DOCUMENT = {"apiVersion": "cluster-registry/v1", "kind": "ClusterSet", "metadata": {"name": "synced"}, "spec": {}}
_POOL = {"allocatable": {"cpu": "4", "pods": "10"}, "maxNodes": 2}

NEW_WRITES = [
    _work("rollout.stages", rollout={"stages": [{"name": "canary", "approval": True}]}),
    _work("rollout.onFailure", rollout={"onFailure": "Rollback"}),
    _work("substitute", substitute=True),
    _work("dependsOn", dependsOn=["web"]),
    _work("overrides.images.tag", overrides=[{}, {"images": [{"from": "nginx", "tag": "2"}]}]),
    _work("protect", protect=False),
    _placement("priority", priority=5),
    _placement("nodeSelector", nodeSelector={"kubernetes.io/arch": "arm64"}),
    _placement("failover.unschedulableSeconds", replicas=1, failover={"unschedulableSeconds": 60}),
    ("a quota", "PUT", f"{ROOT}/quota", {"hard": {"cpu": "100"}}),
    ("pausing", "POST", f"{ROOT}/works/web:pause", None),
    ("promoting", "POST", f"{ROOT}/works/web:resume", None),
    ("elastic", "PATCH", "/v1/clusters/cluster-1", {"elastic": [_POOL]}),
    ("source", "POST", "/v1/clusters:import", {"items": [{"name": "awaited", "source": "Agent"}]}),
    ("RS256", "POST", "/v1/keys:rotate", {"purpose": "signing", "algorithm": "RS256"}),
    ("a sync", "POST", "/v1/documents:sync", {"source": "git", "documents": [_DOCUMENT]}),
]
