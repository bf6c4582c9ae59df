import json
from pathlib import Path

import pytest
import yaml

from registry.schema.limits import MAX_IMPORT_ITEMS

FLEETS = Path(__file__).parent / "fleets"
REGION = "topology.kubernetes.io/region"
DECLARED = (FLEETS / "declared.yaml").read_text(encoding="utf-8")
ITEMS = yaml.safe_load(DECLARED)["items"]


def would_send(offline, *files):
    return offline.json("clusters", "import", "--dry-run", *files)["items"]


@pytest.mark.parametrize(
    "saved",
    [
        DECLARED.replace("\n", "\r\n").encode("utf-8-sig"),
        DECLARED.replace("\n", "\r\n").encode("utf-16"),
        json.dumps({"items": ITEMS}, indent="\t").encode("utf-16"),
        json.dumps(ITEMS).encode("utf-8-sig"),
        f"---\n# Empty\n---\n{yaml.safe_dump_all(ITEMS)}---\n".encode(),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": ITEMS}).encode(),
    ],
    ids=["bom-crlf", "powershell", "json-powershell", "json-array", "documents", "kind-list"],
)
def test_a_file_reads_the_same_however_it_was_saved(offline, tmp_path, saved):
    (tmp_path / "fleet").write_bytes(saved)
    assert would_send(offline, tmp_path / "fleet") == ITEMS


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"name: a\nlabels: {gpu: true}", "cluster 'a': labels.gpu: must be a string"),
        (b"name: a\nlabels: {country: no}", "put it in quotes"),
        (b"name: a\nlabels: {version: 1.30}", "put it in quotes"),
        (b"name: a\nlables: {}", "lables: unknown field"),
        (b"- name: a\n- name: a", "given twice"),
        (b"- name: a\n- b", "item 2: expected a mapping"),
        (b"name: a\nannotations: {owner: Zo\xeb}", "line 2 is not UTF-8"),
        (b"# Nothing\n", "holds no clusters"),
        (b'{"items": [{"name": "a"},]}', "not valid JSON"),
        (b"clusterSet: x\nitems: [{name: a}]", "unknown field 'clusterSet'"),
        (b"{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {name: a}}", "cannot import kind"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(offline, tmp_path, saved, cause):
    (tmp_path / "fleet.yaml").write_bytes(saved)
    line = offline.error("clusters", "import", tmp_path / "fleet.yaml")
    assert "fleet.yaml: " in line
    assert cause in line


def test_managed_clusters_keep_the_meaning_of_their_taints(offline):
    east, new = would_send(offline, FLEETS / "managedclusters.yaml")
    assert east["id"] == "5b1f0c52-8a3e-4d07-9a55-0c1d2e3f4a5b"
    assert (east["labels"]["env"], east["labels"][REGION]) == ("prod", "us-east-1")
    assert east["resources"]["available"] == {"cpu": "22500m", "memory": "93018532Ki", "pods": "750"}
    assert east["endpoint"] == {"server": "https://east.example.com:6443", "certificateAuthorityData": "Y2E="}
    assert east["taints"] == [
        {"key": "upgrading", "effect": "NoSchedule", "timeAdded": "2026-03-04T10:00:00Z"},
        {"key": "costly", "effect": "PreferNoSchedule"},
    ]
    assert [taint["effect"] for taint in new["taints"]] == ["NoExecute"]


def test_a_karmada_cluster_has_what_is_neither_allocated_nor_waiting(offline):
    [west] = would_send(offline, FLEETS / "karmada.json")
    assert west["resources"]["available"] == {"cpu": "7", "memory": "30Gi", "nvidia.com/gpu": "0", "pods": "210"}
    assert west["labels"] == {"env": "prod", REGION: "us-west1", "topology.kubernetes.io/zone": "us-west1-a"}
    assert (west["apis"], west["kubernetesVersion"]) == (["v1", "batch/v1"], "v1.32.6-gke.1013000")


def test_an_unhealthy_profile_is_tainted_and_what_is_left_out_is_said(offline):
    result = offline("clusters", "import", "--dry-run", "-", stdin=(FLEETS / "clusterprofile.yaml").read_text())
    [north] = yaml.safe_load(result.out)["items"]
    assert (north["id"], north["claims"]) == ("north", {"location": "Oslo"})
    assert north["taints"] == [{"key": "multicluster.x-k8s.io/control-plane-unhealthy", "effect": "NoSchedule"}]
    assert "'Not a claim name'" in result.err


def test_an_adopted_fleet_can_be_placed_on_and_imported_again(cli, server):
    files = [FLEETS / name for name in ("managedclusters.yaml", "karmada.json", "clusterprofile.yaml")]
    assert cli("clusters", "import", "--keep-sets", *files).out == "4 created, 0 updated, 0 unchanged\n"
    assert cli("clusters", "import", *files).out == "0 created, 0 updated, 4 unchanged\n"
    assert [server.cluster(name)["clusterSet"] for name in ("ocm-east", "profile-north")] == ["retail", "inventory"]
    query = ("--kubernetes-version", ">=1.33", "--requests", "cpu=20", "--tolerate", "upgrading")
    assert cli("place", *query).rows == [["CLUSTER"], ["ocm-east"]]


def test_an_import_is_all_or_nothing_unless_it_is_sent_in_batches(cli, server):
    items = json.dumps([{"name": "batch-1"}, {"name": "batch-2"}, {"name": "batch-3", "clusterSet": "missing"}])
    assert "missing" in cli.error("clusters", "import", "-", stdin=items)
    assert server.cluster("batch-1") is None
    assert "the first 2 clusters" in cli("clusters", "import", "-", "--batch-size", "2", stdin=items, code=1).err
    assert server.cluster("batch-2") is not None


def test_too_many_clusters_for_one_import_are_refused_before_anything_is_sent(offline):
    items = json.dumps([{"name": f"c{number}"} for number in range(MAX_IMPORT_ITEMS + 1)])
    assert "--batch-size" in offline.error("clusters", "import", "-", stdin=items)
