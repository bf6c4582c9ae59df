"""ClusterProfiles and namespaces: what they hold, who sees them, and how lists behave."""

import pytest

from tests.integrations.calls import CLAIMS, PROFILES, ROOT, declare, get, names, numbered, version


def profile(api, name, cluster_set="default"):
    return get(api.http, f"{ROOT}/namespaces/{cluster_set}/clusterprofiles/{name}")


def health(api, name):
    return next(each for each in profile(api, name)["status"]["conditions"] if each["type"] == "ControlPlaneHealthy")


def test_a_profile_holds_the_claims_that_can_be_properties_and_the_endpoint(api):
    api.join("a", {"claims": CLAIMS | {"id.k8s.io": "a-id"}, "kubernetesVersion": "v1.34.3"})
    endpoint = {"server": "https://a.example.com:6443", "certificateAuthorityData": "Y2E="}
    api.patch("a", labels={"env": "prod", "x-k8s.io/cluster-manager": "other"}, endpoint=endpoint)
    shown = profile(api, "a")
    assert shown["metadata"]["labels"] == {
        "env": "prod",
        "x-k8s.io/cluster-manager": shown["spec"]["clusterManager"]["name"],
        "multicluster.x-k8s.io/clusterset": "default",
        "multicluster.x-k8s.io/inventory-member-id": api.cluster("a")["id"],
    }
    assert {each["name"]: each["value"] for each in shown["status"]["properties"]} == {
        "awkward": CLAIMS["awkward"],
        "example.com/longest": CLAIMS["example.com/longest"],
        "id.k8s.io": "a-id",
    }
    assert shown["status"]["version"] == {"kubernetes": "v1.34.3"}
    [provider] = shown["status"]["accessProviders"]
    assert provider["cluster"]["server"] == endpoint["server"]
    assert provider["cluster"]["certificate-authority-data"] == "Y2E="


def test_only_members_are_profiles(api):
    api.join("member"), api.join("pending", autoApprove=False), api.join("revoked")
    api.declare("declared")
    api.http.post("/v1/clusters/revoked:revoke")
    assert names(get(api.http, PROFILES)) == ["declared", "member"]
    assert names(get(api.http, PROFILES, fieldSelector="metadata.name=pending")) == []
    assert api.http.get(f"{ROOT}/namespaces/default/clusterprofiles/revoked").status_code == 404


def test_health_is_a_condition_with_the_time_of_its_last_change(api):
    member = api.join("a")
    seen = [health(api, "a")]
    api.pass_time(100)
    seen.append(health(api, "a"))
    api.pass_time(4, alive=[member])
    seen.append(health(api, "a"))
    api.pass_time(4, alive=[member])
    member.report(healthy=False, healthMessage="etcd failed")
    seen.append(health(api, "a"))
    assert [each["status"] for each in seen] == ["True", "Unknown", "True", "False"]
    assert "etcd failed" in seen[-1]["message"]
    times = [each["lastTransitionTime"] for each in seen]
    assert times == sorted(set(times))


def test_the_uid_lasts_through_edits_and_restarts_but_not_to_a_namesake(api):
    api.declare("a")
    uid = profile(api, "a")["metadata"]["uid"]
    api.patch("a", labels={"env": "prod"})
    api.restart()
    assert profile(api, "a")["metadata"]["uid"] == uid
    api.http.delete("/v1/clusters/a")
    api.declare("a")
    assert profile(api, "a")["metadata"]["uid"] != uid


def test_selectors(api):
    declare(api.http, {"name": "a", "labels": {"env": "prod"}}, "b", {"name": "c", "clusterSet": "eu"})
    for params, expected in [
        ({"labelSelector": "env in (prod,dev)"}, "a"),
        ({"labelSelector": "!env,x-k8s.io/cluster-manager=cluster-registry"}, "bc"),
        ({"labelSelector": "x-k8s.io/cluster-manager=other"}, ""),
        ({"labelSelector": "multicluster.x-k8s.io/clusterset!=default"}, "c"),
        ({"fieldSelector": "metadata.name==b"}, "b"),
        ({"fieldSelector": "metadata.name!=b,metadata.namespace=default"}, "a"),
        ({"fieldSelector": "metadata.name=c,metadata.namespace=default"}, ""),
        ({"labelSelector": "", "limit": "", "resourceVersion": "0", "timeout": "32s"}, "abc"),
    ]:
        assert "".join(names(get(api.http, PROFILES, **params))) == expected, params


def test_pages_lose_nothing_while_the_fleet_changes_and_all_name_the_first_version(api):
    declare(api.http, *numbered(7), *({"name": name, "clusterSet": "asia"} for name in numbered(5, "z")))
    pages = [get(api.http, PROFILES, limit=4)]
    while token := pages[-1]["metadata"].get("continue"):
        api.http.delete(f"/v1/clusters/{names(pages[-1])[-1]}")
        pages.append(get(api.http, PROFILES, **{"limit": 4, "continue": token}))
    assert [name for page in pages for name in names(page)] == numbered(5, "z") + numbered(7)
    assert len(pages) == 3
    assert len({page["metadata"]["resourceVersion"] for page in pages}) == 1


def test_a_long_list_comes_from_one_revision_though_it_is_sent_in_turns(api):
    api.declare("zz-last")
    claims = {f"claim-{number}": "x" * 1000 for number in range(8)}
    declare(api.http, *({"name": name, "claims": claims} for name in numbered(2000)))
    with api.client(api.admin_token).stream("GET", PROFILES) as response:
        api.http.delete("/v1/clusters/zz-last")
        response.read()
    assert names(response.json())[2000:] == ["zz-last"]


def test_a_token_sees_only_its_cluster_sets(api):
    declare(api.http, "a", {"name": "b", "clusterSet": "eu"})
    user = api.user("viewer", clusterSets=["eu"])
    assert names(get(user, PROFILES)) == ["b"]
    assert names(get(user, PROFILES, fieldSelector="metadata.name=a")) == []
    assert names(get(user, PROFILES, fieldSelector="metadata.namespace=default")) == []
    [namespace] = get(user, "/api/v1/namespaces")["items"]
    assert namespace["metadata"]["labels"]["clusterset.multicluster.x-k8s.io"] == "eu"
    assert user.get(f"{ROOT}/namespaces/default/clusterprofiles").status_code == 403
    assert user.get(f"{ROOT}/namespaces/eu/clusterprofiles/a").status_code == 404
    assert user.get("/api/v1/namespaces/default").status_code == 404
    assert api.join("member").http.get(PROFILES).status_code == 403


def test_every_refusal_is_a_status(api):
    one = f"{ROOT}/namespaces/default/clusterprofiles/a"
    for response, code, words in [
        (api.client("wrong").get("/apis"), 401, "token"),
        (api.http.get(one), 404, 'clusterprofiles "a" not found'),
        (api.http.get("/apis/apps/v1/deployments"), 404, "not served"),
        (api.http.get(f"{PROFILES}?labelSelector=a%20b"), 400, "labelSelector"),
        (api.http.get(f"{PROFILES}?fieldSelector=spec.x=1"), 400, "metadata.name"),
        (api.http.get(f"{PROFILES}?resourceVersion=new"), 400, "resourceVersion"),
        (api.http.get(f"{PROFILES}?continue=%C3%A9"), 400, "continue"),
        (api.http.get(f"{PROFILES}?watch=1&sendInitialEvents=true"), 400, "NotOlderThan"),
        (api.http.get(f"{PROFILES}?resourceVersionMatch=NotOlderThan"), 400, "needs resourceVersion"),
        (api.http.get(f"{PROFILES}?watch=1&resourceVersion=7&resourceVersionMatch=NotOlderThan"), 400, "sendInitial"),
        (api.http.get(f"{PROFILES}?resourceVersion=7&continue=e30"), 400, "its own version"),
        (api.http.get(f"{PROFILES}?resourceVersion={10**15}"), 410, "list again"),
        (api.http.get(f"{PROFILES}?resourceVersion=7&resourceVersionMatch=Exact"), 410, "newest"),
        (api.http.post("/api/v1/namespaces", json={}), 405, "read-only"),
        *((api.http.request(method, one, json={}), 405, "read-only") for method in ("POST", "PUT", "PATCH", "DELETE")),
    ]:
        status = response.json()
        assert (response.status_code, status["kind"], status["code"]) == (code, "Status", code), response.url
        assert words in status["message"]
    assert get(api.http, PROFILES, resourceVersion=version(api.http), resourceVersionMatch="Exact")["items"] == []


@pytest.mark.parametrize("form", ["PartialObjectMetadataList", "Unknown"])
def test_a_metadata_client_gets_metadata_alone(api, form):
    api.declare("a")
    offers = (f"application/{kind};as={form};g=meta.k8s.io;v=v1" for kind in ("vnd.kubernetes.protobuf", "json"))
    listing = api.http.get(PROFILES, headers={"Accept": ",".join([*offers, "application/json"])}).json()
    assert listing["kind"] == ("ClusterProfileList" if form == "Unknown" else form)
    assert ("spec" in listing["items"][0]) == (form == "Unknown")
