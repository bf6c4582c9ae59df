"""The requirements of KEP-4322 and KEP-5313 that upstream's suite checks. `http` calls a registry or an API server."""

from tests.integrations.calls import MEMBER_ID, NEW_ROOT, get, names


def check_discovery(http):
    served = {each["name"]: each for each in get(http, NEW_ROOT)["resources"]}
    for plural in ("clusterprofiles", "placementdecisions"):
        assert served[plural]["namespaced"]
        assert served[plural]["categories"] == ["multicluster"]


def check_profiles(http, namespace, members):
    get(http, f"/api/v1/namespaces/{namespace}")
    listing = get(http, f"{NEW_ROOT}/namespaces/{namespace}/clusterprofiles")
    assert names(listing) == members
    ids = {each["metadata"]["labels"][MEMBER_ID] for each in listing["items"]}
    assert len(ids - {""}) == len(members)
    for each in listing["items"]:
        assert each["metadata"]["labels"]["x-k8s.io/cluster-manager"] == each["spec"]["clusterManager"]["name"]
        assert {condition["type"] for condition in each["status"]["conditions"]} >= {"ControlPlaneHealthy", "Joined"}
        assert each["status"]["version"]["kubernetes"]


def check_decisions(http, namespace, placement):
    get(http, f"/api/v1/namespaces/{namespace}")
    slices = get(http, f"{NEW_ROOT}/namespaces/{namespace}/placementdecisions")["items"]
    references = [entry["clusterProfileRef"] for each in slices for entry in each["decisions"]]
    referred = {(each["namespace"], each["name"]) for each in references}
    profiles = [each["metadata"] for each in get(http, f"{NEW_ROOT}/clusterprofiles")["items"]]
    assert len(referred) == len(references) > 0
    assert referred <= {(each["namespace"], each["name"]) for each in profiles}
    for index, each in enumerate(slices):
        labels = {
            key.removeprefix("multicluster.x-k8s.io/"): value for key, value in each["metadata"]["labels"].items()
        }
        assert (labels["decision-key"], labels["placement-key"]) == (placement, placement)
        assert (labels["decision-index"], each["metadata"]["name"]) == (str(index), f"{placement}-{index}")
        assert each["schedulerName"] == "cluster-registry"
