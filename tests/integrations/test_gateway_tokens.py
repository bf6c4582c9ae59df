"""Gateway tokens: how long they last, when they change, and what ends them."""

from datetime import datetime
from itertools import pairwise

import pytest

from registry.cli.main import run as run_command
from registry.schema.errors import Unauthenticated
from testbed.http import checked
from tests.integrations.calls import declare, numbered


def issue(http, *clusters, **options):
    reply = checked(http.post("/v1/gateway-tokens", json={"clusters": clusters, **options})).json()
    return {each["cluster"]: each for each in reply["items"]}


def new_token(api, **grant):
    return checked(api.http.post("/v1/tokens", json={"name": "argocd", "role": "viewer", **grant})).json()


def test_a_token_acts_as_its_parent_for_one_member_that_the_parent_reaches(api, capsys):
    declare(api.http, "a", "b", {"name": "hidden", "clusterSet": "eu"})
    api.join("pending", autoApprove=False)
    parent = api.client(new_token(api, clusterSets=["default"], namespaces=["shop"])["token"])
    issued = issue(parent, "a", "hidden", "pending", "absent")
    assert list(issued) == ["a"]
    token = issued["a"]["token"]
    user = api.core.gateway_tokens.authenticate(token)
    assert (user.name, user.role, user.namespaces, user.only_gateway_of) == ("argocd", "viewer", {"shop"}, "a")
    refused = api.client(token).post("/v1/gateway-tokens", json={"clusters": ["a"]})
    assert (refused.status_code, "only for the gateway of cluster a" in refused.text) == (403, True)
    expiry = token.split(".")[3]
    for altered in (token.replace(".a.", ".b."), token.replace(expiry, "9" + expiry), token[:-1], "crg1.", "crg1.a.b"):
        assert api.client(altered).get("/v1/whoami").status_code == 401
    for wrong in (
        {"clusters": ["a"], "ttlSeconds": 59},
        {"clusters": ["a"], "ttlSeconds": 86401},
        {"clusters": ["a"] * 1001},
    ):
        assert parent.post("/v1/gateway-tokens", json=wrong).status_code == 422

    command = ["tokens", "for-gateway", f"--data-dir={api.settings.data_dir}", "--ttl=10m"]
    assert run_command([*command, "b"]) == 0
    assert api.core.gateway_tokens.authenticate(capsys.readouterr().out.strip()).only_gateway_of == "b"
    assert run_command([*command, "absent"]) == 1
    assert "no member named 'absent'" in capsys.readouterr().err


def test_tokens_are_renewed_at_half_their_life_and_not_all_at_once(api):
    fleet = numbered(20)
    declare(api.http, *fleet)
    rounds = []
    for _ in range(4):
        rounds.append(issue(api.http, *fleet, ttlSeconds=600))
        left = [datetime.fromisoformat(each["expiresAt"]).timestamp() - api.clock.now() for each in rounds[-1].values()]
        assert min(left) > 299 and max(left) <= 600
        api.clock.advance(100)
    renewed = [sum(old[name] != new[name] for name in fleet) for old, new in pairwise(rounds)]
    assert sum(renewed) == len(fleet) and min(renewed) > 0
    assert api.core.gateway_tokens.authenticate(rounds[1]["c000"]["token"])


def test_a_token_ends_with_its_time_its_parent_or_its_cluster(api):
    def ended(issued, words):
        for check in (api.core.gateway_tokens.authenticate, api.core.authenticator.require_unrevoked):
            with pytest.raises(Unauthenticated, match=words):
                check(issued["token"])

    declare(api.http, "a", "b")
    lasting, revoked, brief = new_token(api), new_token(api), new_token(api, ttlSeconds=30)
    of_lasting, of_revoked, of_brief = (
        issue(api.client(each["token"]), "a", "b", ttlSeconds=120) for each in (lasting, revoked, brief)
    )
    assert of_brief["a"]["expiresAt"] == brief["expiresAt"]
    api.http.delete(f"/v1/tokens/{revoked['id']}")
    ended(of_revoked["a"], "not known")
    api.http.delete("/v1/clusters/b")
    api.declare("b")
    ended(of_lasting["b"], "not known")
    api.clock.advance(40)
    ended(of_brief["a"], "expired")
    assert api.core.gateway_tokens.authenticate(of_lasting["a"]["token"])
    api.clock.advance(80)
    ended(of_lasting["a"], "expired")
