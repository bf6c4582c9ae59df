"""Random nodes and node rules, and what the rules mean for one node, written without the engine's code."""

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
LABELS = {"arch": ["amd64", "arm64"], "zone": ["a", "b", "c"], "generation": ["1", "5", "10", "x"], "spot": [""]}
TAINTS = [
    {"key": GPU, "value": "present", "effect": "NoSchedule"},
    {"key": "team", "value": "ml", "effect": "NoSchedule"},
    {"key": "team", "value": "web", "effect": "NoExecute"},
    {"key": "slow", "effect": "PreferNoSchedule"},
    {"key": GPU, "effect": "NoExecute"},
]
TOLERATIONS = [
    {"operator": "Exists"},
    {"operator": "Exists", "effect": "NoSchedule"},
    {"key": "team", "operator": "Exists"},
    {"key": "team", "value": "ml"},
    {"key": "team", "value": "web", "effect": "NoSchedule"},
    {"key": "team", "value": "web", "effect": "NoExecute", "tolerationSeconds": 0},
]


def random_node_kind(rng):
    has_gpus = rng.random() < 0.4
    taints = [taint for taint in TAINTS if rng.random() < (0.6 if has_gpus and taint is TAINTS[0] else 0.12)]
    size = {"cpu": str(rng.choice([2, 4, 5])), "memory": f"{rng.choice([4, 16])}Gi", "pods": str(rng.choice([2, 110]))}
    return {
        "size": size | ({GPU: str(rng.choice([1, 4]))} if has_gpus else {}),
        "labels": {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.8},
        "spec": {"taints": taints, "unschedulable": rng.random() < 0.05},
    }


def random_rules(rng, names=()):
    """With `names`, some rules name those nodes."""
    rules = {}
    if rng.random() < 0.3:
        key = rng.choice(list(LABELS))
        rules["nodeSelector"] = {key: rng.choice(LABELS[key])}
    if rng.random() < 0.5:
        terms = [_random_term(rng, names) for _ in range(rng.randint(1, 3))]
        rules["nodeAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    if rng.random() < 0.5:
        rules["nodeTolerations"] = rng.sample(TOLERATIONS, rng.randint(1, 2))
    return rules


def _random_term(rng, names):
    term = {"matchExpressions": [_random_requirement(rng) for _ in range(rng.choice([0, 1, 1, 1, 2]))]}
    if names and rng.random() < 0.2:
        named = {"operator": rng.choice(["In", "NotIn"]), "values": [rng.choice(names)]}
        field, key = rng.choice([("matchFields", "metadata.name"), ("matchExpressions", HOSTNAME)])
        term[field] = [*term.get(field, ()), named | {"key": key}]
    return term


def _random_requirement(rng):
    key, operator = rng.choice(list(LABELS)), rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
    if operator in ("Gt", "Lt"):
        return {"key": "generation", "operator": operator, "values": [rng.choice(["1", "5", "7"])]}
    values = {"values": rng.choices(LABELS[key], k=2)} if operator in ("In", "NotIn") else {}
    return {"key": key, "operator": operator, **values}


def has_terms(pod):
    """False if its node affinity has only empty terms."""
    required = pod.get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    return not required or any(term["matchExpressions"] for term in required["nodeSelectorTerms"])


def may_run_on(pod, labels, taints):
    tolerations = list(pod.get("nodeTolerations", []))
    if GPU in pod.get("requests", {}):
        tolerations.append({"key": GPU, "operator": "Exists", "effect": "NoSchedule"})
    for taint in taints:
        if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(each, taint) for each in tolerations):
            return False
    if not pod.get("nodeSelector", {}).items() <= labels.items():
        return False
    if "nodeAffinity" not in pod:
        return True
    terms = pod["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return any(
        term["matchExpressions"] and all(_holds(each, labels.get(each["key"])) for each in term["matchExpressions"])
        for term in terms
    )


def _tolerates(toleration, taint):
    same = all(toleration.get(field, taint[field]) == taint[field] for field in ("key", "effect"))
    return same and (toleration.get("operator") == "Exists" or toleration["value"] == taint.get("value"))


def _holds(requirement, value):
    operator, values = requirement["operator"], requirement.get("values", [])
    if operator in ("Gt", "Lt"):
        return (value or "").isdigit() and (int(value) - int(values[0])) * (1 if operator == "Gt" else -1) > 0
    found = value in values if operator in ("In", "NotIn") else value is not None
    return found == (operator in ("In", "Exists"))
