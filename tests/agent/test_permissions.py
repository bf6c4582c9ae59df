"""The permissions that the manual lists are enough, with either kind of claim, by our CRDs or by upstream's."""

from importlib.resources import files

import pytest
import yaml

from testbed.kube_api import CRDS
from testbed.tools import CHECKOUT
from tests.agent.harness import PROPERTIES, held, put_claim, until

CRD_NAMES = "clusterclaims.cluster.open-cluster-management.io", "clusterproperties.about.k8s.io"


def remove_claim_kinds(kube):
    for name in CRD_NAMES:
        kube.api.delete(f"{CRDS}/{name}")
    until(lambda: not any(kube.api.find(f"{CRDS}/{name}") for name in CRD_NAMES), "the CRDs to go")


@pytest.fixture
def kubeconfig(kube):
    """With only the manual's permissions, in a cluster that has neither kind."""
    blocks = [part.split("```")[0] for part in (CHECKOUT / "docs/agent.md").read_text().split("```yaml")[1:3]]
    kube.api.add_namespace("cluster-registry")
    group, metadata = "rbac.authorization.k8s.io", {"name": "least", "namespace": "cluster-registry"}
    kube.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    for kind, rules in zip(("ClusterRole", "Role"), blocks, strict=True):
        common = {"apiVersion": f"{group}/v1", "metadata": metadata}
        kube.api.apply(common | {"kind": kind, "rules": yaml.safe_load(rules)})
        role = {"apiGroup": group, "kind": kind, "name": "least"}
        binding = {"roleRef": role, "subjects": [{"kind": "ServiceAccount"} | metadata]}
        kube.api.apply(common | {"kind": f"{kind}Binding"} | binding)
    remove_claim_kinds(kube)
    yield kube.service_account_kubeconfig("cluster-registry", "least")
    remove_claim_kinds(kube)  # The cluster is lent on, and its next agent makes the usual ones.


def own_crds():
    claims, properties = (
        yaml.safe_load((files("claims_agent") / "crds" / name).read_text())
        for name in ("clusterclaims.yaml", "clusterproperties.yaml")
    )
    properties["spec"]["versions"] = [properties["spec"]["versions"][1] | {"storage": True}]
    return claims, properties


def upstream_crds():
    folder = CHECKOUT.parent / "shared/crds"
    if not folder.is_dir():
        pytest.skip("the upstream CRDs are not beside this checkout")
    names = "cluster.open-cluster-management.io_clusterclaims.yaml", "about.k8s.io_clusterproperties.yaml"
    return [yaml.safe_load((folder / name).read_text()) for name in names]


@pytest.mark.parametrize("crds", [own_crds, upstream_crds])
def test_least_permissions_suffice_with_one_kind_and_a_later_one_is_picked_up(kubeconfig, agents, kube, crds):
    claims, properties = crds()
    token = agents.token()
    assert "install one of the CRDs" in agents.start(token, kubeconfig=kubeconfig).refusal()
    kube.api.add_crd(claims)
    agent = agents.join(token, kubeconfig=kubeconfig)

    kube.api.add_crd(properties)
    collection = PROPERTIES.replace("v1beta1", properties["spec"]["versions"][0]["name"])
    put_claim(kube, collection, "late", "yes")
    agents.expect(lambda it: it["claims"].get("late") == "yes")
    until(lambda: {"id.k8s.io", "attestation.cluster-registry"} <= held(kube, collection).keys(), "properties")

    agents.registry.http.delete("/v1/clusters/a")
    agent.refusal()
    assert held(kube, collection).keys() == {"late", "id.k8s.io", "cluster.clusterset.k8s.io"}
