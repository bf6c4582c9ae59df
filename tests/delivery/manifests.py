"""Small Kubernetes objects for works."""


def named(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def config_map(name, namespace=None, **data):
    return named("v1", "ConfigMap", name, namespace, data=data)


def secret(name, **data):
    return named("v1", "Secret", name, stringData=data)


def pod_spec(image="nginx:1.27", **fields):
    return {"containers": [{"name": "main", "image": image}], **fields}


def deployment(name, image="nginx:1.27", kind="Deployment", **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(image)}
    return named("apps/v1", kind, name, spec={"selector": {"matchLabels": {"app": name}}, "template": template, **spec})


def job(name, image="busybox:1", **spec):
    return named("batch/v1", "Job", name, spec={"template": {"spec": pod_spec(image, restartPolicy="Never")}, **spec})


def definition(kind, scope="Namespaced"):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.com",
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return named("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.example.com", spec=spec)


def replace(path, value):
    return [{"op": "replace", "path": path, "value": value}]


def annotated(manifest, annotations):
    given = {key: str(value) for key, value in annotations.items() if value is not None}
    metadata = manifest["metadata"]
    return manifest | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | given}}


def helm(manifest, phases, weight=None, policy=None):
    keys = "helm.sh/hook", "helm.sh/hook-weight", "helm.sh/hook-delete-policy"
    return annotated(manifest, dict(zip(keys, (phases, weight, policy), strict=True)))


def argo(manifest, phase=None, wave=None, policy=None):
    keys = (f"argocd.argoproj.io/{key}" for key in ("hook", "sync-wave", "hook-delete-policy"))
    return annotated(manifest, dict(zip(keys, (phase, wave, policy), strict=True)))
