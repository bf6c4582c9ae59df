"""Who may call what, and how far a limited token sees."""

import base64
import json
import re

from registry.fleet.rate_limits import TokenBuckets
from registry.schema.gateway import METHODS
from registry.web.app import spec_document
from tests.fixtures.member import SimulatedMember

ROLES = ["viewer", "scheduler", "admin", "owner"]
OPEN = {
    "GET /healthz",
    "GET /readyz",
    "GET /.well-known/openid-configuration",
    "GET /v1/jwks",
    "GET /v1/trust-bundle",
    # These carry their own proof.
    "POST /v1/agent/join",
    "GET /v1/agent/challenge",
    "POST /v1/agent/session",
    "POST /v1/oauth/token",
}
# Written apart from the routes' own declarations, so that a new or looser route must be agreed to here. First match.
RULES = [
    (r"POST /v1/agent/(heartbeat|report|key|leave)", {"pending", "member"}),
    (r"\w+ /v1/agent/.*", {"member"}),
    (r"GET /v1/clusters/\{name\}/identity", {"pending", "member", "admin", "owner"}),
    (r"\w+ /v1/(tokens|keys|audit).*", {"owner"}),
    (r"\w+ /v1/join-tokens.*", {"admin", "owner"}),
    (r"(POST|PUT|PATCH|DELETE) /v1/(clusters|clustersets)[/:].*", {"admin", "owner"}),
    (r"(POST|PUT|PATCH|DELETE) /v1/namespaces/\{namespace\}/(placements|scores|works|job-pools)/.*", set(ROLES[1:])),
    (r"(PUT|DELETE) /v1/namespaces/\{namespace\}/quota", {"admin", "owner"}),
    (r"POST /v1/gateway-tokens", set(ROLES)),
    (r"GET /v1/(quotas|events|documents)", set(ROLES)),
    (r"POST /v1/documents:sync", set(ROLES[1:])),
    (r"POST (/v1/placements:(query|simulate)|/api/v1/getparams.execute)", set(ROLES)),
    (
        r"GET /v1/(clusters|rooms|clustersets|placements|scores|works|job-pools|services|namespaces|prometheus)(/.*)?",
        set(ROLES),
    ),
    (r"GET /(v1/watch|v1/whoami|metrics|version|api|apis|openapi/v3)(/.*)?", set(ROLES)),
    (r"POST /apis/(authentication|authorization).k8s.io/v1/selfsubject(access|rules)?reviews", set(ROLES)),
]


def test_every_route_with_every_kind_of_caller(sqlite_api):
    api = sqlite_api
    pending, member = api.join("pending", autoApprove=False), api.join("member")
    callers = {
        "anonymous": api.client(),
        "join token": api.client(api.join_token()),
        "identity token": api.client(api.http.get("/v1/clusters/member/identity?audience=x").json()["token"]),
        "gateway token": api.client(
            api.http.post("/v1/gateway-tokens", json={"clusters": ["member"]}).json()["items"][0]["token"]
        ),
        "pending": pending.http,
        "member": member.http,
        "viewer": api.user("viewer"),
        "scheduler": api.user("scheduler"),
        "admin": api.user("admin", namespaces=["x"]),
        "owner": api.user("admin"),
    }
    operations = [
        f"{method.upper()} {path}" for path, item in json.loads(spec_document())["paths"].items() for method in item
    ]
    for operation in sorted(operations, key=lambda operation: operation.endswith("/leave")):
        rule = next((who for pattern, who in RULES if re.fullmatch(pattern, operation)), None)
        assert operation in OPEN or rule, f"{operation} has no rule"
        method, path = operation.split()
        for name, client in callers.items():
            url = re.sub(r"\{.*?\}", name if path.endswith("/identity") else "x", path).replace(" ", "-")
            # A malformed body or query is refused only after the caller was let in, and so changes nothing.
            with client.stream(method, url, content=b"[", params={"limit": "x"}) as response:
                # Once an address has failed too often, its bad credentials get 429 in place of 401.
                let_in = response.status_code not in (401, 403, 429)
            assert let_in == (operation in OPEN or name in rule), f"{name}: {operation}: {response.status_code}"
            assert response.status_code < 500


def test_the_gateways_routes_which_the_spec_leaves_out(sqlite_api):
    api = sqlite_api
    api.add_set("hidden")
    pending, member = api.join("pending", {"gateway": True}, autoApprove=False), api.join("member")
    callers = {
        "anonymous": (api.client(), 401, 401),
        "join token": (api.client(api.join_token()), 401, 401),
        "pending": (pending.http, 403, 403),
        "member": (member.http, 403, 422),  # Let in, and then refused for being no WebSocket.
        "another set's admin": (api.user("admin", clusterSets=["hidden"]), 404, 403),
        # Let in, and then told that this member has no gateway.
        **{role: (api.user(role, namespaces=["x"]), 409, 403) for role in ROLES[:3]},
    }
    for name, (client, proxy, tunnel) in callers.items():
        statuses = {client.request(method, "/v1/clusters/member/proxy/api").status_code for method in METHODS}
        assert (statuses, client.get("/v1/agent/gateway").status_code) == ({proxy}, tunnel), name
    assert api.http.get("/v1/clusters/pending/proxy/api").status_code == 403


def test_a_limit_holds_in_lists_counts_explanations_and_errors(api):
    api.add_set("hidden")
    api.declare("ours", labels={"env": "prod"})
    api.declare("theirs", id="their-id", clusterSet="hidden", labels={"env": "dev"})
    api.join_token(clusterSet="hidden")
    team = api.user("admin", clusterSets=["default"])
    answer = team.post("/v1/placements:query", json={"labelSelector": "env=prod", "explain": True}).json()
    assert (answer["rejected"], [each["cluster"] for each in answer["explanation"]]) == ({}, ["ours"])
    replies = [
        team.get("/v1/clusters"),
        team.get("/v1/clusters?clusterSet=hidden"),
        team.get("/v1/clustersets"),
        team.get("/v1/join-tokens"),
        team.post("/v1/clusters:import", json={"items": [{"name": "b", "id": "their-id"}]}),
    ]
    assert [reply.text for reply in replies if "theirs" in reply.text or "hidden" in reply.text] == []
    for method, path in [("GET", ""), ("PATCH", ""), ("DELETE", ""), ("POST", ":revoke"), ("GET", "/report")]:
        hidden, absent = (team.request(method, f"/v1/clusters/{name}{path}").text for name in ("theirs", "absent"))
        assert hidden.replace("theirs", "absent") == absent
    assert team.post("/v1/join-tokens", json={"clusterSet": "hidden"}).status_code == 403
    assert team.post("/v1/join-tokens", json={"rejoin": "theirs"}).status_code == 404
    assert (
        team.post("/v1/clusters:import", json={"items": [{"name": "ours", "clusterSet": "hidden"}]}).status_code == 403
    )
    assert team.get("/metrics").status_code == 403
    assert api.user("viewer", clusterSets=[]).get("/v1/clusters").json()["items"] == []


def test_a_token_ends_when_deleted_or_expired(api):
    issued = [
        api.http.post("/v1/tokens", json={"name": "t", "role": "viewer", "ttlSeconds": s}).json() for s in (9, 99)
    ]
    clients = [api.client(each["token"]) for each in issued]
    assert [client.get("/v1/whoami").json()["role"] for client in clients] == ["viewer", "viewer"]
    api.clock.advance(10)
    api.http.delete(f"/v1/tokens/{issued[1]['id']}")
    assert [client.get("/v1/whoami").status_code for client in clients] == [401, 401]


def test_forged_expired_replayed_and_other_clusters_credentials_are_refused(api):
    member, other = api.join("a"), api.join("b")
    request = member.session_request(member.epoch)
    assert member.post("session", request).status_code == 200
    assert member.post("session", request).json()["code"] == "NonceInvalid"

    header = json.dumps({"alg": "none", "typ": "cr-session+jws", "kid": member.key.thumbprint()}).encode()
    payload = member.session_request().proof.split(".")[1]
    signed_header = request.proof.split(".")[0]
    _, others_payload, others_signature = other.session_request().proof.split(".")
    for proof in (
        f"{base64.urlsafe_b64encode(header).decode().rstrip('=')}.{payload}.",
        f"{signed_header}.{others_payload}.{others_signature}",
        "garbage",
    ):
        assert member.post("session", request.replace(proof=proof)).json()["code"] == "BadSignature"

    token = member.http.headers["Authorization"].removeprefix("Bearer ")
    forged = api.client(token.replace(member.key.thumbprint(), other.key.thumbprint()))
    assert forged.post("/v1/agent/heartbeat").status_code == 401
    assert member.http.get("/v1/clusters/b/identity?audience=x").status_code == 403

    late = member.session_request()
    api.clock.advance(3600)
    assert member.post("session", late).json()["code"] == "NonceInvalid"
    assert member.http.post("/v1/agent/heartbeat").status_code == 401
    assert member.open(renew=True).heartbeat()["standing"] == "Current"


def test_failures_are_limited_without_locking_out_the_honest(sqlite_api):
    api, guesser = sqlite_api, sqlite_api.client("crt1.0.guess")
    statuses = []
    while 429 not in statuses and len(statuses) < 2000:
        statuses.append(guesser.get("/v1/clusters").status_code)
    assert (statuses[0], statuses[-1]) == (401, 429)
    assert api.client().get("/v1/clusters").status_code == 401
    honest = SimulatedMember(api, "a")
    assert honest.try_join(api.join_token()).status_code == 200
    assert honest.open().heartbeat()["standing"] == "Current"


def test_a_neighbours_failures_do_not_hide_from_an_agent_that_its_credential_has_lapsed(sqlite_api, monkeypatch):
    api, member = sqlite_api, sqlite_api.join("a")
    monkeypatch.setattr(api.core.authenticator, "_failures", TokenBuckets(per_second=5, burst=1, now=lambda: 0))
    assert [api.client("crt1.0.guess").get("/v1/clusters").status_code for _ in range(3)] == [401, 401, 429]

    api.clock.advance(3600)
    assert member.http.post("/v1/agent/heartbeat").status_code == 401
    assert member.heartbeat()["standing"] == "Current"
    unjoined = SimulatedMember(api, "b")
    assert unjoined.post("session", unjoined.session_request()).json()["code"] == "UnknownMember"


def test_the_audit_trail_says_who_changed_what(api):
    member = api.join("a", autoApprove=False)
    team = api.user("admin", clusterSets=["default"])
    team.post("/v1/clusters/a:approve")
    team.patch("/v1/clusters/a", json={"labels": {"env": "prod"}})
    team.patch("/v1/clusters/a", json={"labels": {"env": "prod"}})
    member.http.post("/v1/agent/leave")
    first = api.http.get("/v1/audit?kind=Cluster&name=a&limit=3").json()
    rest = api.http.get("/v1/audit", params={"name": "a", "continue": first["continue"]}).json()
    entries = [(each["actor"].rpartition(":")[0], each["action"]) for each in first["items"] + rest["items"]]
    assert entries == [
        ("cluster", "leave"),
        ("token:admin", "patch"),
        ("token:admin", "approve"),
        ("join-token", "join"),
    ]
    assert first["items"][1]["detail"] == "label env=prod"
