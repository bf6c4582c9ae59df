"""Fills a registry with something of every kind that it stores, for `dumps.py` to freeze."""

import asyncio
import io

from registry.schema import jose
from registry.schema.job_protocol import SYNC_PATH
from registry.schema.service_exchange import EXPORTS_PATH, PUBLICATION_TYPE, Publication
from registry.server.backups import back_up, restore
from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.harness import Worker, WorksApi
from tests.delivery.manifests import config_map, deployment, job
from tests.fixtures.service_accounts import ServiceAccounts
from tests.gateway.harness import Tunnel

_ROOT = "/v1/namespaces/shop"
_ROOM = {"cpu": "8", "memory": "32Gi", "pods": "110"}
_ARM = {"kubernetes.io/arch": "arm64"}
_ELASTIC = [{"labels": _ARM, "allocatable": {"cpu": "1", "pods": "10"}, "maxNodes": 1}]


def populate(api):
    """Gives the member."""
    _restore(api)
    member = _clusters(api)
    _placements(api)
    _works(api, Worker(member))
    _job_pool(api, member)
    _service(member)
    _use_gateway(api, member)
    document = {"apiVersion": "cluster-registry/v1", "kind": "ClusterSet", "metadata": {"name": "synced"}, "spec": {}}
    checked(api.http.post("/v1/documents:sync", json={"source": "git", "documents": [document]}))
    checked(api.http.post("/v1/keys:rotate", json={"purpose": "signing", "algorithm": "RS256"}))
    return member


def _restore(api):
    """It leaves a member with a work that the registry does not know."""
    holder = api.join("holder")
    asyncio.run(back_up(api.settings, backup := io.BytesIO()))
    backup.seek(0)
    asyncio.run(restore(api.settings, backup, "the backup", force=True))
    api.on_loop(api.core.fleet.follower.catch_up)
    held = [{"namespace": "shop", "name": "stray", "issuedAt": api.clock.now()}]
    checked(holder.http.post("/v1/agent/works/status", json={"items": [], "held": held}))


def _clusters(api):
    resources = {"allocatable": _ROOM, "available": _ROOM}
    state = {
        "claims": {"city": "Zürich"},
        "resources": resources,
        "nodePools": [{"labels": _ARM, "nodeRoom": [{"count": 1, "free": _ROOM}], **resources}],
        "elastic": _ELASTIC,
        "quotaRoom": {"shop": {"cpu": "6"}},
        "gateway": True,
        "serviceAccounts": ServiceAccounts().published,
    }
    member = api.join("member", state, labels={"env": "prod"})
    api.join("pending", autoApprove=False)
    api.join("revoked")
    checked(api.http.post("/v1/clusters/revoked:revoke"))
    api.add_set("edge")
    api.declare("declared", clusterSet="edge", taints=[{"key": "gpu", "effect": "NoSchedule"}], elastic=_ELASTIC)
    api.declare("awaited", source="Agent")
    return member


def _placements(api):
    works_api = WorksApi(api.http)
    checked(api.http.put(f"{_ROOT}/quota", json={"hard": {"cpu": "100"}, "clusterSets": ["default"]}))
    checked(api.http.put(f"{_ROOT}/scores/cost", json={"values": {"member": 1.5}, "ttlSeconds": 3600}))
    works_api.place("all", labelSelector="env=prod", addon=True)
    works_api.place(
        labelSelector="env=prod",
        replicas=2,
        requests={"cpu": "500m"},
        nodeSelector=_ARM,
        overhead={"cpu": "100m"},
        minReplicasPerCluster=1,
        expression="cluster.labels.env == 'prod'",
        prefer=[{"weight": 1, "score": "shop/cost"}],
        affinity=[{"placement": "shop/all"}],
        failover={"unschedulableSeconds": 60},
    )

    api.declare("full", resources={"available": {"cpu": "2", "pods": "10"}})
    for name, rank in (("preempted", {"preemptible": True}), ("urgent", {"priority": 1})):
        works_api.place(name, clusters=["full"], replicas=1, requests={"cpu": "2"}, allowPartial=True, **rank)

    # A large placement is stored with patches.
    items = [{"name": f"site-{number}", "labels": {"site": "yes"}} for number in range(110)]
    checked(api.http.post("/v1/clusters:import", json={"items": items}))
    works_api.place("wide", labelSelector="site")
    api.patch("site-7", labels={"site": None})
    wait_until(lambda: api.registry.work_indexes.placements["shop/wide"].patch_number, "a patch")


def _works(api, worker):
    works_api = WorksApi(api.http)

    def deliver(name, *manifests, **fields):
        works_api.put(config_map(name, a="b"), *manifests, name=name, **fields)
        worker.answer(name, runsHooks=True)
        works_api.until_true("Available", name)

    deliver("base", placement="all")
    deliver("web")
    stages = [{"name": "canary", "labelSelector": "env=prod"}, {"name": "rest", "approval": True, "soakSeconds": 60}]
    deliver(
        "web",
        deployment("web"),
        substitute=True,
        dependsOn=["base"],
        rollout={"stages": stages, "onFailure": "Rollback"},
        overrides=[{"target": {"kind": "ConfigMap"}, "merge": {"data": {"city": "${cluster.claims.city}"}}}],
        options=[{"target": {"kind": "ConfigMap"}, "readyWhen": {"jsonPath": ".data.a", "equals": "b"}}],
    )
    checked(api.http.post(f"{_ROOT}/works/web:pause"))

    deliver("rolled-back")
    deliver("rolled-back", config_map("bad"))
    checked(api.http.post(f"{_ROOT}/works/rolled-back:rollback", json={}))
    works_api.put(config_map("waiting"), name="waiting", dependsOn=["absent"])
    for name, protect in (("leaving", False), ("protected", True)):
        deliver(name, protect=protect)
        works_api.delete(name)

    works_api.place("moved", labelSelector="env=prod", replicas=1)
    deliver("moved", deployment("moved"), placement="moved")
    works_api.place("moved", labelSelector="env=prod", replicas=0)
    worker.await_order(lambda order: order["action"] == "Remove", "moved")
    worker.answer("moved", kept=[{"kind": "PersistentVolumeClaim", "namespace": "shop", "name": "data"}])


def _job_pool(api, member):
    template = job("batch")
    del template["metadata"]
    template["spec"]["template"]["spec"]["nodeSelector"] = _ARM
    body = {"placement": "all", "count": 3, "template": template}
    pool = {"uid": checked(api.http.put(f"{_ROOT}/job-pools/batch", json=body)).json()["uid"], "jobNamespace": "shop"}
    [order] = wait_until(lambda: checked(member.http.post(SYNC_PATH, json={})).json()["pools"], "an offer")
    assert order["offered"] == [[1, 0, 2]]
    failure = {"index": 0, "attempt": 1, "reason": "BackoffLimitExceeded", "exitCode": 3, "terminationMessage": "why"}
    for report in (
        {"unfinished": order["offered"]},
        {"unfinished": [[1, 1, 2]], "failed": [[1, 0, 0]], "failure": failure},
    ):
        checked(member.http.post(SYNC_PATH, json={"pools": [pool | report]}))


def _service(member):
    export = {"createdAt": "2026-01-01T00:00:00Z", "type": "ClusterSetIP", "ports": [{"name": "http", "port": 80}]}
    endpoints = {"ports": [{"port": 80, "target": 8080}], "endpoints": [{"address": "10.1.0.1"}]}
    sender = {"id": member.id, "run": member.run, "epoch": member.epoch, "sequence": 1}
    publication = Publication.model_validate(
        sender | {"exports": {"shop/web": export}, "slices": {"shop/web/one": endpoints}}
    )
    signed = jose.sign(publication, member.key, PUBLICATION_TYPE)
    assert not checked(member.http.post(EXPORTS_PATH, json={"publication": signed})).json()["refused"]


def _use_gateway(api, member):
    async def answer(stream):
        await stream.write_head([(b":status", b"200")])
        await stream.write_end()

    tunnel = Tunnel(api, member, answer)
    checked(api.http.get(f"/v1/clusters/{member.name}/proxy/version"))
    tunnel.close()
