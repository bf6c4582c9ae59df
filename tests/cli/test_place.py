from pathlib import Path

import pytest
import yaml

from registry.client import Client

IN_SET = ("--cluster-set", "placing")


@pytest.fixture(scope="module", autouse=True)
def fleet(server):
    items = yaml.safe_load((Path(__file__).parent / "fleets/declared.yaml").read_bytes())["items"]
    server.http.put("/v1/clustersets/placing", json={}).raise_for_status()
    body = {"items": [item | {"clusterSet": "placing"} for item in items]}
    server.http.post("/v1/clusters:import", json=body).raise_for_status()


def test_the_list_shows_free_room(cli):
    row = cli("clusters", "list", *IN_SET, "-l", "topology.kubernetes.io/region=geneva").rows[1]
    assert row == ["geneva-1", "placing", "Member", "Unmonitored", "geneva", "-", "11.5/16", "48Gi/64Gi", "-"]


def test_flags_replace_fields_of_a_file(cli, tmp_path):
    query = tmp_path / "query.yaml"
    query.write_text("labelSelector: env=prod\r\nreplicas: 1\r\nrequests: {cpu: 1}\r\n", encoding="utf-16")
    result = cli("place", "-f", query, *IN_SET, "--replicas", "17")
    assert result.rows == [["CLUSTER", "REPLICAS"], ["geneva-1", "11"], ["chicago-2", "6"]]


def test_explain_gives_each_clusters_reason(cli):
    rows = cli("place", *IN_SET, "-l", "env=prod", "--requests", "cpu=1", "--max-clusters", "1", "--explain").rows
    verdicts = {row[0]: row[1:3] for row in rows if len(row) > 2}
    assert verdicts["geneva-1"] == ["yes", "Selected"]
    assert verdicts["chicago-2"] == ["no", "Outranked"]
    assert verdicts["paris-1"] == ["no", "UntoleratedTaint"]
    assert verdicts["lab-1"] == ["no", "LabelMismatch"]


def test_an_unmet_query_has_its_own_exit_code(cli):
    query = ("place", *IN_SET, "--replicas", "20", "--requests", "cpu=1")
    assert "Not satisfied: " in cli(*query, code=3).err
    assert cli.json(*query, "--allow-partial", code=3)["unplacedReplicas"] == 3


def test_each_flag_is_its_field_of_the_query(cli, monkeypatch):
    sent, exchange = [], Client.exchange
    monkeypatch.setattr(Client, "exchange", lambda client, call: sent.append(call.body) or exchange(client, call))
    flags = """--exclude lab-1 --tolerate maintenance,gpu=a100:NoExecute --spread @region,minGroups=2 --replicas 0
        --prefer -20:env=dev --weight 3:env=prod --division weighted --fallback env=dev --current paris-1=2 --key web
        --require-api batch/v1 --claim-selector !legacy --min-clusters 0"""
    cli("place", *flags.split())
    assert sent[0].model_dump(exclude_defaults=True) == {
        "excludeClusters": ["lab-1"],
        "tolerations": [
            {"key": "maintenance", "operator": "Exists"},
            {"key": "gpu", "value": "a100", "effect": "NoExecute"},
        ],
        "spread": [{"by": "topology.kubernetes.io/region", "minGroups": 2}],
        "replicas": 0,
        "prefer": [{"weight": -20, "labelSelector": "env=dev"}],
        "weights": [{"weight": 3, "labelSelector": "env=prod"}],
        "division": "Weighted",
        "fallbacks": ["env=dev"],
        "current": [{"cluster": "paris-1", "replicas": 2}],
        "key": "web",
        "requiredApis": ["batch/v1"],
        "claimSelector": "!legacy",
        "minClusters": 0,
    }


def test_node_flags_are_their_fields_of_the_query(cli, monkeypatch):
    sent, exchange = [], Client.exchange
    monkeypatch.setattr(Client, "exchange", lambda client, call: sent.append(call.body) or exchange(client, call))
    flags = """--node-selector arch=arm64 --node-affinity zone=a,generation>4 --node-affinity !spot -n shop
        --node-tolerate team=ml:NoSchedule --overhead cpu=1,pods=2 --replicas 0"""
    cli("place", *flags.split())
    terms = [
        [{"key": "zone", "operator": "In", "values": ["a"]}, {"key": "generation", "operator": "Gt", "values": ["4"]}],
        [{"key": "spot", "operator": "DoesNotExist", "values": []}],
    ]
    assert sent[0].model_dump(exclude_defaults=True) == {
        "nodeSelector": {"arch": "arm64"},
        "nodeAffinity": {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]},
        "nodeTolerations": [{"key": "team", "value": "ml", "effect": "NoSchedule"}],
        "namespace": "shop",
        "overhead": {"cpu": "1", "pods": "2"},
        "replicas": 0,
    }


@pytest.mark.parametrize(
    ("flags", "stdin", "cause"),
    [
        ("--node-affinity generation>new", "", "--node-affinity: > and < compare with a whole number"),
        ("--requests memory=1GB", "", "'1GB' is not a quantity"),
        ("--min-clusters 3 --max-clusters 2", "", "minClusters (3) is above maxClusters (2)"),
        ("--spread @zone,skew=1", "", "spread[0].skew: unknown field"),
        ("--prefer tier=gold", "", "WEIGHT:SELECTOR"),
        ("-", "replica: 3", "standard input: replica: unknown field"),
        ("-", "labelSelector: {matchLabels: {gpu: true}}", "put it in quotes"),
        ("-", "replicas: 1\n---\nreplicas: 2", "expected one document, found 2"),
        ("-", "", "expected one document, found 0"),
        ("absent.yaml", "", "absent.yaml: No such file"),
    ],
)
def test_a_bad_query_names_the_cause(cli, flags, stdin, cause):
    assert cause in cli.error("place", *flags.split(), stdin=stdin)
