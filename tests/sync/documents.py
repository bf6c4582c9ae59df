import yaml

from testbed.http import checked

CONFIG = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"city": "Zürich 東京"}}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"password": "hunter2"}}
_POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]}
JOB = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": _POD}}}
_ROLLOUT = {"maxClusters": 1, "stages": [{"name": "canary", "labelSelector": {"matchLabels": {"env": "test"}}}]}
POOL = {"labels": {"arch": "arm64"}, "allocatable": {"cpu": "8"}, "nodeRoom": [{"count": 2, "free": {"cpu": "4"}}]}


def document(kind, key, **spec):
    namespace, _, name = key.rpartition("/")
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "cluster-registry/v1", "kind": kind, "metadata": metadata, "spec": spec}


def whole_fleet():
    """One of every kind, each before those that it needs."""
    return [
        document("JobPool", "shop/batch", placement="anywhere", count=0, template=JOB),
        document("Work", "shop/web", placement="web", manifests=[CONFIG, SECRET], rollout=_ROLLOUT),
        document("Placement", "shop/anywhere", affinity=[{"placement": "shop/web"}]),
        document("Placement", "shop/web", labelSelector="env=prod"),
        document("Quota", "shop", hard={"cpu": 200}, clusterSets=["edge"]),
        document("Cluster", "paris", clusterSet="edge", labels={"env": "prod"}, nodePools=[POOL], quotaRoom={}),
        document("Cluster", "later", labels={"env": "prod"}, elastic=[{"allocatable": {"cpu": 4}, "maxNodes": 2}]),
        document("ClusterSet", "edge", description="Магазины"),
    ]


def write(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump_all(documents, allow_unicode=True))
    return path


def try_sync(http, *documents, source="test", **options):
    return http.post("/v1/documents:sync", json={"documents": documents, "source": source, **options})


def sync(http, *documents, **options):
    """The changes, such as `Create Cluster paris`."""
    changes = checked(try_sync(http, *documents, **options)).json()["changes"]
    return [f"{each['action']} {each['kind']} {each['key']}" for each in changes]


def exported(http, **query):
    return checked(http.get("/v1/documents", params=query)).json()["items"]
