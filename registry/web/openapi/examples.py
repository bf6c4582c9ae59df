"""Examples that several operations show."""

TIME = "2026-01-01T00:00:00Z"
CLUSTER_ID = "721ab723-13bc-11e5-aec2-42010af0021e"
THUMBPRINT = "0ZcOCORZNYy-DWpqq30jZyJGHTN0d2HglBV3uiguA4I"
JWS = "eyJhbGciOiJFUzI1NiJ9.payload.signature"
JWK = {"kty": "EC", "crv": "P-256", "x": "f83OJ3D2...", "y": "x_FEzRu9..."}

CLUSTER = {
    "name": "geneva-1",
    "id": CLUSTER_ID,
    "clusterSet": "default",
    "source": "Agent",
    "membership": "Member",
    "health": "Ready",
    "labels": {"env": "prod", "topology.kubernetes.io/region": "geneva"},
    "reportedLabels": {"topology.kubernetes.io/region": "geneva"},
    "annotations": {},
    "claims": {"id.k8s.io": CLUSTER_ID, "clusterset.k8s.io": "default"},
    "taints": [{"key": "maintenance", "effect": "NoSchedule", "timeAdded": TIME}],
    "kubernetesVersion": "v1.34.3",
    "apis": ["v1", "apps/v1"],
    "conditions": [],
    "resources": {"allocatable": {"cpu": "16", "memory": "64Gi"}, "available": {"cpu": "11500m", "memory": "40Gi"}},
    "keyThumbprint": THUMBPRINT,
    "createdAt": TIME,
    "revision": 41,
    "lastSeen": TIME,
}


def page_of(item: object) -> dict[str, object]:
    return {"items": [item], "revision": 41, "continue": None}
