"""What a team sees through the API on clusters with GPUs, mixed architectures, quotas and autoscalers."""

from testbed.http import checked

QUERY = "/v1/placements:query"
GPU = "nvidia.com/gpu"
ONE_CPU = {"requests": {"cpu": "1"}}


def nodes(count, free, arch="amd64", **fields):
    return {"labels": {"kubernetes.io/arch": arch}, "nodeRoom": [{"count": count, "free": free}], **fields}


def test_room_and_advice(scene):
    gpus = nodes(1, {"cpu": "32", GPU: "8"}, taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    prod = {"labels": {"env": "prod", "cost": "10"}}
    scene.clusters("a", nodePools=[nodes(5, {"cpu": "64"}), gpus], quotaRoom={"shop": {"cpu": "0"}}, **prod)
    scene.clusters("b", nodePools=[nodes(1, {"cpu": "8"}, "arm64")], **prod)
    scene.clusters("zero", nodePools=[], elastic=[{"allocatable": {"cpu": "4"}, "maxNodes": 3}])

    def shares(**query):
        return scene.shares_in(scene.api.query(**query)["decisions"])

    assert shares(requests={GPU: "1"}, replicas=9, allowPartial=True) == {"a": 8}
    assert shares(replicas=6, nodeSelector={"kubernetes.io/arch": "arm64"}, **ONE_CPU) == {"b": 6}
    assert scene.shares_in(scene.put(replicas=6, **ONE_CPU)["decisions"]) == {"b": 6}
    assert scene.shares_in(scene.put(replicas=20, **ONE_CPU)["decisions"]) == {"b": 8, "zero": 12}
    scene.delete()

    assert "the largest node has 64" in scene.api.query(requests={"cpu": 5000})["message"]
    assert "did you mean 'prod'" in scene.api.query(labelSelector="env=prdo")["message"]
    assert "512Mi" in scene.api.query(requests={"memory": "512m"})["warnings"][0]
    assert shares(labelSelector="cost<20").keys() == {"a", "b"}
    greater = {"matchExpressions": [{"key": "cost", "operator": "Gt", "values": ["5"]}]}
    refused = scene.http.post(QUERY, json={"labelSelector": greater})
    assert refused.status_code == 422 and "cost<20" in refused.text


def test_a_team_sees_what_others_hold_and_take_but_not_their_names(scene):
    scene.clusters("a", cpu="8")
    team = scene.api.user("admin", namespaces=["shop"])
    hog = {"replicas": 2147483647, "requests": {"cpu": "1m"}, "allowPartial": True, "priority": 1}
    scene.put(replicas=8, preemptible=True, **ONE_CPU)
    checked(scene.http.put("/v1/namespaces/secret/quota", json={"hard": {"cpu": "2"}}))
    status = checked(scene.http.put("/v1/namespaces/secret/placements/secret", json=hog)).json()["status"]
    assert (status["reason"], status["decisions"]) == ("QuotaExceeded", [{"cluster": "a", "replicas": 2000}])
    assert scene.shares() == {"a": 6}
    assert "secret/secret" in scene.http.get("/v1/clusters/a/room").text

    paths = ["clusters", "clusters/a", "clusters/a/room", "clusters/a/drain-preview", "placements", "quotas"]
    replies = [checked(team.get(f"/v1/{path}")) for path in paths]
    replies += [
        team.get("/v1/audit"),
        checked(team.post("/v1/placements:simulate", json={"lose": "!none"})),
        checked(team.post(QUERY, json={"replicas": 9, "explain": True, **ONE_CPU})),
        checked(team.put(scene.path("more"), json=hog, params={"dryRun": "true"})),
    ]
    assert [reply.url.path for reply in replies if "secret" in reply.text] == []


def test_a_drain_leaves_an_addon_in_place_and_another_taint_does_not(scene):
    scene.clusters("a", "b")
    scene.put(
        "logs",
        addon=True,
        tolerations=[{"key": "drain", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}],
    )
    scene.put()
    scene.drain("a")
    assert (scene.shares("logs").keys(), scene.shares().keys()) == ({"a", "b"}, {"b"})
    assert len(scene.get("logs")["spec"]["tolerations"]) == 1
    scene.api.patch("b", taints=[{"key": "retired", "effect": "NoExecute"}])
    assert scene.shares("logs").keys() == {"a"}
