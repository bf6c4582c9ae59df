"""Run by an earlier release's Python, so that its own commands and client talk to the present registry.

It expects the fleet of `story.py`, and the connection in the environment.
"""

import json
import os
import shlex
import tempfile
from contextlib import chdir
from pathlib import Path

from registry.cli.main import run
from registry.client import Cache, Client, calls, job_pools, placements, services, works
from registry.schema.clusters import ClusterPatch

POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]}
FILES = {
    "clusters.json": {"items": [{"name": "scratch", "clusterSet": "scratch"}]},
    "placement.json": {"labelSelector": "env=prod"},
    "map.json": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "scratch"}},
    "job.json": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": POD}}},
}
COMMANDS = """
    whoami; audit; keys list; tokens list; join-tokens create; join-tokens list; kubeconfig
    clustersets set scratch; clustersets list; clustersets describe scratch; clusters import clusters.json
    clusters list; clusters list -o yaml; clusters describe cluster-1; verify --report cluster-1
    clusters label scratch a=b; clusters annotate scratch a=b; clusters taint scratch a=b:NoSchedule
    clusters endpoint scratch https://scratch.example.com; clusters identity cluster-1 --audience billing
    drain scratch --dry-run; drain cluster-1 --dry-run; drain scratch; undrain scratch; place -l env=prod --replicas 2
    placements put scratch -n shop -f placement.json; placements list; placements describe web -n shop
    placements rebalance scratch -n shop; apply scratch -n shop -f map.json; works wait scratch -n shop
    works list; works describe data -n shop; works remove scratch -n shop; services list; services describe web -n shop
    job-pools run scratch -n shop -f job.json --placement nowhere --count 1; job-pools list
    job-pools describe batch -n shop; job-pools pause scratch -n shop; job-pools resume scratch -n shop
    job-pools cancel scratch -n shop; job-pools remove scratch -n shop; placements remove scratch -n shop
    clusters revoke scratch; clusters approve scratch; clusters remove scratch; clustersets remove scratch
"""


def use_the_commands():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name, document in FILES.items():
            Path(name).write_text(json.dumps(document))
        for command in COMMANDS.strip().replace("\n", ";").split(";"):
            assert run(shlex.split(command)) == 0, command


def use_the_client():
    url, token, ca = (os.environ[f"CLUSTER_REGISTRY_{name}"] for name in ("URL", "TOKEN", "CA_FILE"))
    with Client(url, token, ca=ca) as client:
        identity, issuer = client.get_identity("cluster-1", "billing"), client.get_openid_configuration().issuer
        assert client.verify_identity(identity.token, issuer, "billing").labels["env"] == "prod"
        client.verify_report(client.get_cluster("cluster-1"))
        for kind in (calls.cluster_sets(), placements.placements(), works.works(), job_pools.job_pools()):
            with Cache(client, kind) as cache:
                assert cache.snapshot().items
        assert client.collect(services.list_services()).items
        with Cache(client, calls.clusters()) as cache:
            changed = client.patch_cluster("cluster-1", ClusterPatch(annotations={"seen": "yes"}))
            cache.wait_until(lambda now: now.items["cluster-1"].annotations == changed.annotations, timeout=60)


if __name__ == "__main__":
    use_the_commands()
    use_the_client()
