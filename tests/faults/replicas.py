"""Several processes as one registry."""

from testbed.http import checked
from testbed.registry import RegistryProcess
from tests.fixtures.member import SimulatedMember


def start_together(stack, directory, *database_urls, lease_seconds=None, flags=()):
    """One process for each database URL (None is SQLite), all started at once on one data directory."""
    replicas = [
        RegistryProcess(directory, database_url=url, lease_seconds=lease_seconds, flags=["--plain-http", *flags])
        for url in database_urls
    ]
    for replica in replicas:
        stack.enter_context(replica.launch())
    return [replica.wait_ready() for replica in replicas]


def check_one_registry(first, second):
    keys = [checked(replica.http.get("/v1/keys")).json()["items"] for replica in (first, second)]
    assert keys[0] == keys[1]
    assert sorted(key["purpose"] for key in keys[0]) == ["ca", "root", "signing"]

    member = SimulatedMember(first, "a")
    checked(member.try_join(first.join_token(autoApprove=True)))
    member.open().report()
    second.wait_for_cluster("a", health="Ready")
    member.http.base_url = second.url
    assert member.heartbeat()["standing"] == "Current"

    checked(first.http.post("/v1/clusters/a:revoke"))
    second.wait_until(lambda: member.http.post("/v1/agent/heartbeat").json().get("code") == "Revoked", "the revocation")
    checked(first.http.delete("/v1/clusters/a"))
