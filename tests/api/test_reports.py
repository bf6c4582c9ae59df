"""A report is the member's word: signed, in order, and only about itself."""

from registry.client import agent as messages
from registry.schema import agent, jose
from registry.schema.names import REGION_LABEL


def test_each_report_replaces_the_last(api):
    resources = {"allocatable": {"cpu": "16", "example.com/gpu": "2"}, "available": {"cpu": "11500m"}}
    member = api.join("a", {"claims": {"x": "1", "y": "2"}, "resources": resources, "kubernetesVersion": "v1.34.3"})
    member.report(claims={"y": "3"})
    cluster = api.cluster("a")
    assert (cluster["claims"], cluster["resources"], cluster["kubernetesVersion"]) == ({"y": "3"}, resources, "v1.34.3")


def test_a_replayed_older_or_forged_report_changes_nothing(api):
    member, other = api.join("a"), api.join("b")
    older, newer = member.report_request(claims={"n": "1"}), member.report_request(claims={"n": "2"})
    assert member.post("report", newer).status_code == 200
    before = api.cluster("a")
    report = agent.Report(id=member.id, run=member.run, epoch=member.epoch, sequence=99, state=agent.ClusterState())
    refused = [
        member.post("report", newer),
        member.post("report", older),
        member.post("report", messages.report_request(other.key, report)),
        other.post("report", messages.report_request(member.key, report)),
        member.post("report", agent.ReportRequest(report=jose.sign(report, member.key, agent.JOIN_TYPE))),
        member.open().post("report", newer),
    ]
    assert [response.json()["code"] for response in refused] == [
        *["StaleReport"] * 2,
        *["BadSignature"] * 3,
        "EpochSuperseded",
    ]
    assert api.cluster("a") == before


def test_a_member_sets_only_allow_listed_labels_and_the_admin_wins(api):
    member = api.join("a", {"labels": {REGION_LABEL: "geneva", "pci": "true"}})
    cluster = api.cluster("a")
    assert cluster["labels"] == cluster["reportedLabels"] == {REGION_LABEL: "geneva"}
    assert [(each["type"], "pci" in each["message"]) for each in cluster["conditions"]] == [("LabelsRejected", True)]

    api.patch("a", labels={REGION_LABEL: "paris"})
    member.report(labels={REGION_LABEL: "chicago"})
    assert (api.cluster("a")["labels"], api.cluster("a")["reportedLabels"]) == ({REGION_LABEL: "paris"}, {})
    assert api.patch("a", labels={REGION_LABEL: None})["labels"] == {REGION_LABEL: "chicago"}


def test_a_member_cannot_claim_another_id_or_set(sqlite_api):
    member = sqlite_api.join("a")
    assert member.post("report", member.report_request(claims={"id.k8s.io": "b-id"})).json()["code"] == "IdFixed"
    member.report(claims={"id.k8s.io": "a-id", "clusterset.k8s.io": "payments"})
    assert sqlite_api.cluster("a")["claims"] == {"id.k8s.io": "a-id"}


def test_claims_up_to_the_limits_arrive_and_the_rest_are_named(api):
    claims = {f"c{number}": "v" for number in range(500)} | {"large": "\U0001f600" * 128 * 1024, "nul": "a\0b"}
    api.join("a", {"claims": claims, "rejectedClaims": ["huge"], "rejectedClaimCount": 1})
    api.restart()
    cluster = api.cluster("a")
    assert cluster["claims"] == claims
    assert [(each["type"], each["message"][-4:]) for each in cluster["conditions"]] == [("ClaimsRejected", "huge")]


def test_a_noisy_member_is_slowed_and_the_others_are_not(sqlite_api):
    noisy, quiet = sqlite_api.join("noisy"), sqlite_api.join("quiet")
    body = b'{"report": "%b"}' % (b"x" * 4_000_000)
    statuses = [noisy.http.post("/v1/agent/report", content=body).status_code]
    while statuses[-1] != 429 and len(statuses) < 60:
        statuses.append(noisy.http.post("/v1/agent/report", content=b" " * 4_000_000 + b"{}").status_code)
    assert (statuses[0], statuses[-1]) == (401, 429)
    assert quiet.heartbeat()["standing"] == "Current"
