"""`clusters elastic`, `move` and the tables of room; `--for`, and the warning of `apply`."""

import pytest
import yaml

from registry.cli.workload_needs import read_needs
from registry.schema.errors import Invalid
from tests.api.test_room import POOLS

APP = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache}
spec:
  replicas: 2
  template: {spec: {nodeSelector: null, containers: [{name: c, resources: {limits: {cpu: 250m}}}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  template:
    spec:
      nodeSelector: {kind: plain}
      tolerations: [{key: spot, operator: Exists, value: null}]
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution: []
          requiredDuringSchedulingIgnoredDuringExecution: &required
            nodeSelectorTerms: [{matchExpressions: [{key: old, operator: DoesNotExist}]}]
      initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {cpu: 0.5}}}]
      containers: [{name: app, resources: {requests: {cpu: 1}, limits: null}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: sweep}
spec: {jobTemplate: {spec: {parallelism: 3, template: {spec: {containers: [{name: c, resources: {}}]}}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.yaml").write_text(APP)
    return tmp_path / "app.yaml"


def test_what_manifests_need(app):
    terms = [{"matchExpressions": [{"key": "old", "operator": "DoesNotExist"}]}]
    assert read_needs([app], "web", with_replicas=True) == {
        "requests": {"cpu": "1500m"},
        "nodeSelector": {"kind": "plain"},
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}},
        "nodeTolerations": [{"key": "spot", "operator": "Exists"}],
        "overhead": {"cpu": "500m", "pods": "5"},
        "replicas": 3,
    }
    first = {"requests": {"cpu": "250m"}, "overhead": {"cpu": "4500m", "pods": "6"}}
    assert read_needs([app], None, with_replicas=False) == first
    app.write_text(APP + "---\nreplicaTarget: {kind: StatefulSet}")
    assert read_needs([app], "web", with_replicas=False) == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (APP.split("---")[-1], "no workload"),
        (APP.replace("250m", "lots"), "StatefulSet.*cache.*not a quantity"),
        (APP.replace("replicas: 2", "replicas: '2'"), "StatefulSet.*cache.*whole number"),
        (APP.replace("{kind: plain}", "{gpu: true}"), "Deployment.*web.*put it in quotes"),
        (APP + "---\nreplicaTarget: {name: settings}", "no pod template"),
    ],
)
def test_manifests_that_say_too_little_or_are_wrong(app, text, cause):
    app.write_text(text)
    with pytest.raises(Invalid, match=cause):
        read_needs([app], "web", with_replicas=True)


def test_from_manifests_to_a_placement_and_the_room_that_it_holds(cli, declare, app, tmp_path):
    declare("roomy", labels={"suite": "room"}, nodePools=POOLS)
    answer = cli.json("place", "--for", app, "--key", "web", "--cluster", "roomy")
    assert [(each["cluster"], each["replicas"]) for each in answer["decisions"]] == [("roomy", 3)]
    cli("place", "--for", app, "--key", "web", "--cluster", "roomy", "--replicas", 7, code=3)

    spec = tmp_path / "spec.yaml"
    spec.write_text("{clusters: [roomy], replicas: 2, requests: {cpu: 100m}}")
    cli("placements", "put", "web", "-n", "room", "-f", spec)
    warning = cli("apply", "web", "-n", "room", "-f", app).err
    for part in ("requests cpu=1500m, but the placement reserves cpu=100m", "nodeSelector", "nodeAffinity", "overhead"):
        assert part in warning
    stored = cli.json("placements", "put", "web", "-n", "room", "-f", spec, "--for", app)["spec"]
    assert (stored["replicas"], stored["requests"], stored["clusters"]) == (2, {"cpu": "1500m"}, ["roomy"])
    assert "disagree" not in cli("apply", "web", "-n", "room", "-f", app).err

    cli("clusters", "elastic", "roomy", "--max-nodes", 3, "--allocatable", "cpu=4", "--label", "kind=burst")
    _, plain, gpu, burst = cli("clusters", "list", "--pools", "-l", "suite=room").rows
    assert (plain[:3], plain[-1]) == (["roomy", "kind=plain", "2"], "room/web,shop/web")
    assert gpu[3:] == ["nvidia.com/gpu:NoSchedule", "cpu=8,nvidia.com/gpu=4", "-", "-", "-"]
    assert burst == ["roomy", "kind=burst", "+3", "-", "-", "-", "cpu=12", "-"]
    headings, row = cli("clusters", "list", "-l", "suite=room").rows
    assert (headings[-2:], row[-2:]) == (["RESERVED", "ELASTIC"], [plain[5], "cpu=12"])
    assert ["room/web", "-", plain[5]] in cli("clusters", "describe", "roomy").rows


def test_stating_elastic_pools_and_moving(cli, server, declare):
    declare("growing")
    pool = {"labels": {}, "taints": [{"key": "k", "effect": "NoSchedule"}], "allocatable": {"cpu": "2"}, "maxNodes": 1}
    flags = "--max-nodes", 1, "--allocatable", "cpu=2", "--taint", "k:NoSchedule"
    assert cli.json("clusters", "elastic", "growing", *flags)["elastic"] == [pool]
    for text in (yaml.dump([pool] * 2), yaml.dump_all([pool] * 2), yaml.dump({"elastic": [pool] * 2})):
        assert cli.json("clusters", "elastic", "growing", "-f", "-", stdin=text)["elastic"] == [pool] * 2
    assert "--clear" in cli.error("clusters", "elastic", "growing", "-f", "-", stdin="# nothing")
    assert "--allocatable" in cli.error("clusters", "elastic", "growing", "--max-nodes", 1, code=2)
    assert "elastic" not in cli.json("clusters", "elastic", "growing", "--clear")

    assert "no cluster set elsewhere" in cli.error("clusters", "move", "growing", "elsewhere")
    server.http.put("/v1/clustersets/elsewhere", json={}).raise_for_status()
    assert cli.json("clusters", "move", "growing", "elsewhere")["clusterSet"] == "elsewhere"
