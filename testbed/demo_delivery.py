"""The demo's step for works. It needs agents that run with `--enable work`."""

from typing import TYPE_CHECKING

import yaml

from testbed.http import checked

if TYPE_CHECKING:
    from testbed.demo import Demo

_POD = {"containers": [{"name": "web", "image": "nginx:1.27", "resources": {"requests": {"cpu": "500m"}}}]}
_DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "storefront"},
    "spec": {
        "selector": {"matchLabels": {"app": "storefront"}},
        "template": {"metadata": {"labels": {"app": "storefront"}}, "spec": _POD},
    },
}
_PLACEMENT = {
    "labelSelector": "env=prod",
    "replicas": 9,
    "requests": {"cpu": "500m"},
    "tolerations": [{"key": "maintenance", "operator": "Exists"}],
}
_SETTINGS = {
    "overrides": [{"labelSelector": "topology.kubernetes.io/region=tokyo", "images": [{"to": "mirror.example.jp"}]}]
}


def deliver_work(demo: "Demo") -> None:
    """Deliver a Deployment: each cluster gets its share, and Tokyo its own image registry"""
    checked(demo.registry.http.put("/v1/namespaces/shop/placements/storefront", json=_PLACEMENT))
    demo.say(f"Placement shop/storefront: {_PLACEMENT['replicas']} replicas on the clusters with env=prod")
    file = demo.directory / "storefront.yaml"
    file.write_text(yaml.safe_dump_all([_DEPLOYMENT, _SETTINGS]))
    demo.cli("apply", "storefront", "-n", "shop", "-f", str(file))
    demo.cli("works", "wait", "storefront", "-n", "shop", "--for", "applied", "--timeout", "60")
    demo.cli("works", "list")
    for site, cluster in demo.clusters.items():
        for found in cluster.api.items("/apis/apps/v1/namespaces/shop/deployments"):
            image = found["spec"]["template"]["spec"]["containers"][0]["image"]
            demo.say(f"{site.name}: Deployment {found['metadata']['name']}, {found['spec']['replicas']} x {image}")
    demo.say("No pod becomes ready, since these clusters have no kubelets.")
