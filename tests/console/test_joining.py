"""Joining a real cluster with the commands that the console shows, and judging one that has joined."""

import base64
import os
import sys
from pathlib import Path

import yaml
from playwright.sync_api import expect

from testbed.processes import Process, checkout_env, run
from testbed.tools import CHECKOUT, binary
from tests.console.browser import button, row, token_of
from tests.delivery.harness import WorksApi
from tests.fixtures.member import SimulatedMember
from tests.fixtures.registry import LEASE


def test_the_commands_work_as_shown(api, tab, kube, tmp_path):
    api.add_set("edge")
    api.declare("taken", clusterSet="edge")
    WorksApi(api.http).place(labelSelector="env=prod")
    page = tab.sign_in(token=token_of(api.user("admin", clusterSets=["edge"])))
    dialog = page.get_by_role("dialog")
    button(page, "Join a cluster").click()
    dialog.get_by_label("Delivery").select_option("all")
    for name, labels, message in (("Geneva", "", "lower-case"), ("taken", "", "is taken"), ("007", "env", "key=value")):
        dialog.get_by_label("Name").fill(name)
        dialog.get_by_label("Labels").fill(labels)
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text(message)
    dialog.get_by_label("Labels").fill("env = prod, tier=gold")
    page.keyboard.press("Enter")
    dialog.get_by_label("For Helm").fill("images.example.com:5000/fleet:2")
    agent_command, helm_command = dialog.locator("pre").all_text_contents()
    button(dialog, "Close").click()

    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(binary("helm")).parent), os.environ["PATH"]])
    env = checkout_env() | {"PATH": path, "KUBECONFIG": str(kube.kubeconfig)}
    script = f"cd '{CHECKOUT}' && {helm_command.replace('helm install', 'helm template')}"
    objects = {each["kind"]: each for each in yaml.safe_load_all(run("sh", "-c", script, env=env).stdout) if each}
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "images.example.com:5000/fleet:2"
    assert {"--name=007", "--enable=work"} <= set(container["args"])
    assert {"name": "CLAIMS_AGENT_REGISTRY", "value": api.url} in container["env"]
    assert f"={base64.b64decode(objects['Secret']['data']['token']).decode()} " in agent_command

    with Process(["sh", "-c", agent_command], tmp_path / "agent.log", env=env) as agent:
        agent.wait_until(lambda: api.http.get("/v1/clusters/007").json().get("health") == "Ready", "a first report")
        cluster = api.cluster("007")
        assert cluster["keyThumbprint"] in agent.log.read_text()
        button(page, "Review 007").click()
        for fact in (cluster["keyThumbprint"], "made by admin", "Alive", "env=prodtier=gold", "edge", "Kubernetes v1."):
            expect(dialog).to_contain_text(fact)
        expect(dialog).to_contain_text("1 placement would change")
        button(dialog, "Approve").click()
        expect(row(page, "Clusters", "007")).to_contain_text("Ready")
    assert "pendingJoin" not in api.cluster("007")


def test_a_rejected_cluster_stays_out_and_a_revoked_one_returns_with_a_new_token(api, tab):
    token = api.join_token(uses=5)
    stranger = SimulatedMember(api, "stranger")
    stranger.try_join(token)
    api.pass_time(LEASE + 5)
    page = tab.sign_in()
    dialog = page.get_by_role("dialog")
    button(page, "Review stranger").click()
    expect(dialog).to_contain_text(f"{token.split('.')[1]}, made by admin")
    expect(dialog).to_contain_text("Unreachable Silent since")

    button(dialog, "Reject…").click()
    button(dialog, "Reject").click()
    expect(page.get_by_role("heading", name="No clusters yet")).to_be_visible()
    assert stranger.try_join(token).json()["code"] == "JoinTokenInvalid"

    api.join("paris")
    api.http.post("/v1/clusters/paris:revoke")
    page.get_by_role("link", name="paris").click()
    button(page, "Connect an agent").click()
    button(dialog, "Make the token").click()
    token = dialog.locator("pre").text_content().split()[0].removeprefix("CLAIMS_AGENT_JOIN_TOKEN=")
    assert SimulatedMember(api, "paris").try_join(token).json()["membership"] == "Member"
