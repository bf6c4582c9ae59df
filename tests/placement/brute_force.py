"""A slow solver written straight from the rules, sharing nothing with the engine, and random problems for both.

It knows the part of the query language that `random_problem` uses.
"""

from collections import Counter
from fractions import Fraction
from itertools import combinations

from tests.placement.fleets import cluster, elastic, pool, pooled
from tests.placement.node_problems import has_terms, may_run_on, random_node_kind, random_rules

ENDLESS = 10**12


def random_problem(rng, rules, largest=8):
    clusters = [_random_cluster(rng, f"c{number}") for number in range(rng.randint(1, largest))]
    query = {"key": str(rng.random()), "minClusters": rng.choice([0, 1, 1, 1, 2, 3, 4])}
    query["spread"] = [random_rule(rng, key) for key in rng.sample(["region", "zone", "provider"], rules)]
    least = max([1, query["minClusters"], *(rule.get("minGroups", 0) for rule in query["spread"])])
    if rng.random() < 0.7:
        query["maxClusters"] = least + rng.randrange(largest // 2)
    if rng.random() < 0.85:
        query["replicas"] = least + rng.choice([rng.randrange(4), rng.randrange(4 * largest)])
    if rng.random() < 0.85:
        query["requests"] = {"cpu": "1"}
    query["division"] = rng.choice(["Capacity", "Capacity", "Weighted", "Packed", "Packed", "Duplicate"])
    if query["division"] == "Weighted":
        query["weights"] = [{"clusters": [one.name], "weight": rng.choice([0, 1, 2, 3, 50])} for one in clusters]
    if rng.random() < 0.6:
        query["prefer"] = [{"weight": rng.randint(-9, 9), "labelSelector": f"grade={grade}"} for grade in "012"]
    if rng.random() < 0.25:
        query |= {"labelSelector": "tier=0", "fallbacks": ["tier=1", "tier=2"]}
    return clusters, query


EXPRESSIONS = {
    "cluster.labels.zone != '0'": lambda one: one.labels.get("zone", "0") != "0",
    "double(cluster.claims.cost) < 1.5": lambda one: one.claims.get("cost") in ("0.1", "0.2", "0.3", "-1"),
    "!cluster.name.matches('[25]$')": lambda one: one.name[-1] not in "25",
    "cluster.labels.exists(k, cluster.labels[k] == '1')": lambda one: "1" in one.labels.values(),
}
NUMBERS = ["0.1", "0.2", "0.3", "-1", "2", "1e17"]
OTHER_PLACEMENTS = {"x/few": ["c1"], "x/many": ["c0", "c2", "c3", "c5", "gone"], "x/nowhere": []}
SCORES = {"x/carbon": {"c0": "0.1", "c1": "0.2", "c2": "0.3", "c4": "0.3", "c5": "7", "gone": "-9"}}


def add_policy(rng, query):
    """Some of: a least share, an expression, affinity, and preferences by number."""
    least = max([1, query["minClusters"], *(rule.get("minGroups", 0) for rule in query["spread"])])
    if "replicas" in query and rng.random() < 0.7:
        query["minReplicasPerCluster"] = rng.randint(2, 5)
        query["replicas"] = max(query["replicas"], least * query["minReplicasPerCluster"] + rng.randrange(3))
    if rng.random() < 0.2:
        query["expression"] = rng.choice(list(EXPRESSIONS))
    for field, others in (("affinity", ["x/many"] * 6), ("antiAffinity", ["x/few"] * 6)):
        if rng.random() < 0.2:
            other = rng.choice([*others, "x/nowhere", "x/missing"])
            query[field] = [{"placement": other, "by": rng.choice([None, "region"])}]
    for term in ({"claim": "cost"}, {"score": "x/carbon"}, {"score": "x/missing"}):
        if rng.random() < 0.4:
            query["prefer"] = [*query.get("prefer", []), term | {"weight": rng.randint(-4, 4)}]


def add_nodes(rng, clusters, query, may_grow):
    """Give most clusters pools, and some quotas. Give the query some of: node rules, a namespace and overhead."""

    def like_a_node():
        kind = random_node_kind(rng)
        return {"labels": kind["labels"], "taints": kind["spec"]["taints"]}

    for number, one in enumerate(clusters):
        if rng.random() < 0.8:
            pools = [
                pool((rng.randint(1, 2), {"cpu": rng.randrange(6)}), **like_a_node()) for _ in range(rng.randrange(6))
            ]
            clusters[number] = one = pooled(one.name, *pools, labels=one.labels, claims=one.claims)
            one.taints = rng.choice(clusters).taints
        if may_grow and rng.random() < 0.5:
            one.elastic = [elastic(rng.randrange(4), {"cpu": rng.randint(1, 5)}, **like_a_node()) for _ in range(2)]
        if rng.random() < 0.3:
            one.quota_room = {rng.choice(["shop", "other"]): {"cpu": 1000 * rng.randrange(9)}}
    query |= random_rules(rng)
    if rng.random() < 0.5:
        query["namespace"] = "shop"
    if rng.random() < 0.4:
        query["overhead"] = {"cpu": str(rng.randint(1, 3))}


def random_rule(rng, key):
    bounds = {"minGroups": rng.randint(1, 3), "maxGroups": rng.randint(1, 3), "maxSkew": rng.choice([0, 1, 1, 2])}
    rule = {name: value for name, value in bounds.items() if rng.random() < 0.5}
    if "minGroups" in rule and "maxGroups" in rule:
        rule["maxGroups"] = max(rule["minGroups"], rule["maxGroups"])
    return {"by": key} | rule


def random_current(rng, clusters):
    some = rng.sample(clusters, rng.randint(1, min(4, len(clusters))))
    return [{"cluster": one.name, "replicas": rng.randint(1, 6)} for one in some]


def _random_cluster(rng, name):
    sizes = {"region": 4, "zone": 3, "provider": 2, "grade": 4, "tier": 3}
    labels = {key: str(rng.randrange(size)) for key, size in sizes.items() if rng.random() < 0.97}
    effect = rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule", *[None] * 17])
    taints = [{"key": "busy", "effect": effect}] if effect else []
    claims = {"cost": rng.choice([*NUMBERS, "free"])} if rng.random() < 0.9 else {}
    return cluster(
        name, labels, claims=claims, free={"cpu": str(rng.choice([rng.randrange(5), rng.randrange(20)]))}, taints=taints
    )


def webster(replicas, weights, caps, start=None):
    """One replica at a time. Ties go to the earlier key."""
    given = dict.fromkeys(weights, 0) | (start or {})
    for _ in range(replicas - sum(given.values())):
        open_ones = [name for name in weights if given[name] < caps[name]]
        given[max(open_ones, key=lambda name: Fraction(weights[name], 2 * given[name] + 1))] += 1
    return given


class BruteForce:
    def __init__(self, clusters, query):
        self.query = query
        self.replicas = query.get("replicas") if query["division"] != "Duplicate" else None
        self.least = query.get("minReplicasPerCluster", 1)
        self.rules = [rule for rule in query["spread"] if "whenUnsatisfiable" not in rule]
        self.labels = {one.name: one.labels for one in clusters}
        self.weights = {entry["clusters"][0]: entry["weight"] for entry in query.get("weights", [])}
        current = {share["cluster"]: share["replicas"] or 1 for share in query.get("current", [])}
        if "replicas" not in query:
            current = dict.fromkeys(current, 1)
        self.room, self.existing, self.tier, self.merit = {}, {}, {}, {}
        for one in clusters:
            if self._obeys_policy(one):
                self._consider(one, current.get(one.name, 0))
        self._add_numbers({one.name: one.claims["cost"] for one in clusters if one.claims.get("cost") in NUMBERS})
        self.held = {name: share for name, share in current.items() if name in self.room}

    def _obeys_policy(self, one):
        def is_with(term):
            others = OTHER_PLACEMENTS.get(term["placement"], [])
            group = one.labels.get(term["by"])
            grouped = group is not None and any(self.labels.get(name, {}).get(term["by"]) == group for name in others)
            return grouped if term["by"] else one.name in others

        is_true = "expression" not in self.query or EXPRESSIONS[self.query["expression"]](one)
        return (
            is_true
            and all(map(is_with, self.query.get("affinity", [])))
            and not any(map(is_with, self.query.get("antiAffinity", [])))
        )

    def _add_numbers(self, costs):
        for term in self.query.get("prefer", []):
            given = costs if "claim" in term else SCORES.get(term.get("score"), {})
            numbers = {name: Fraction(text) for name, text in given.items() if name in self.room}
            for name, number in numbers.items():
                low, high = min(numbers.values()), max(numbers.values())
                *before, penalty, room = self.merit[name]
                part = (number - low) / (high - low) if high > low else 1
                self.merit[name] = (*before, penalty - term["weight"] * part, room)

    def _consider(self, one, held):
        effects = [taint.effect for taint in one.taints]
        existing, room = (held if "NoSchedule" in effects else self._room(one, held, grow) for grow in (False, True))
        tier = one.labels.get("tier") if "fallbacks" in self.query else "0"
        needed = self.query.get("replicas", 1) if self.query["division"] == "Duplicate" else self.least
        labelled = all(rule["by"] in one.labels for rule in self.rules)
        if room >= needed and tier and labelled and "NoExecute" not in effects and self.weights.get(one.name) != 0:
            grade = f"grade={one.labels.get('grade')}"
            score = sum(term["weight"] for term in self.query.get("prefer", []) if term.get("labelSelector") == grade)
            self.existing[one.name] = existing if existing >= needed else needed * bool(held)
            self.room[one.name], self.tier[one.name] = room, tier
            self.merit[one.name] = (tier, not held, "PreferNoSchedule" in effects, -score, -room)

    def _room(self, one, held, grow):
        """Every amount is a whole number of CPUs, so it makes no difference where the overhead lands."""
        query = self.query
        if not {"requests", "overhead", "nodeSelector", "nodeAffinity", "nodeTolerations"} & query.keys():
            return ENDLESS
        pools = [*(one.node_pools or ()), *(one.elastic if grow else ())]
        nodes = [
            free["cpu"] // 1000
            for each in pools
            if may_run_on(query, each.labels, [taint.model_dump() for taint in each.taints])
            for count, free in each.groups
            for _ in range(count)
        ]
        if one.node_pools is None and has_terms(query):
            nodes.append(one.available["cpu"] // 1000)
        cpus = sum(nodes)
        if (quota := (one.quota_room or {}).get(query.get("namespace"))) and {"requests", "overhead"} & query.keys():
            cpus = min(cpus, quota["cpu"] // 1000)
        cpus -= 0 if held else int(query.get("overhead", {}).get("cpu", 0))
        if "requests" in query:
            return held + max(cpus, 0)
        return ENDLESS if nodes and cpus >= 0 else held

    def groups(self, rule, names):
        return Counter(self.labels[name][rule["by"]] for name in names if rule["by"] in self.labels[name])

    def spread_holds(self, rule, names, minimums=True):
        used = self.groups(rule, names)
        counts = list(used.values())
        if "maxGroups" not in rule:
            deepest = max((self.tier[name] for name in names), default="0")
            counts = [used[group] for group in self.groups(rule, [n for n in self.room if self.tier[n] <= deepest])]
        skew = max(counts, default=0) - min(counts, default=0)
        fewest = rule.get("minGroups", 0) if minimums else 0
        return fewest <= len(used) <= rule.get("maxGroups", ENDLESS) and skew <= rule.get("maxSkew", ENDLESS)

    def allowed(self, names, minimums=True):
        fewest = max(self.query["minClusters"], "replicas" in self.query) if minimums else 0
        sized = fewest <= len(names) <= self.query.get("maxClusters", ENDLESS)
        return sized and all(self.spread_holds(rule, names, minimums) for rule in self.rules)

    def subsets(self):
        return (set(names) for size in range(len(self.room) + 1) for names in combinations(self.room, size))

    def holding_sets(self):
        """Allowed sets with room for every replica, though perhaps with too many clusters to give each one."""
        return [s for s in self.subsets() if sum(map(self.room.get, s)) >= (self.replicas or 0) and self.allowed(s)]

    def answers(self):
        return [names for names in self.holding_sets() if len(names) * self.least <= (self.replicas or ENDLESS)]

    def most_placeable(self):
        sets = (s for s in self.subsets() if len(s) * self.least <= self.replicas and self.allowed(s, minimums=False))
        return min(self.replicas, max(sum(map(self.room.get, names)) for names in sets))

    def can_grow(self, names):
        """Whether this answer's clusters can take the replicas with no current share lowered."""
        needed = sum(max(self.held.get(name, 0), self.least) for name in names)
        return names >= set(self.held) and needed <= (self.replicas or ENDLESS)

    def can_shrink(self, names):
        return (
            all(self.held.get(name, 0) >= self.least for name in names)
            and sum(map(self.held.get, names)) >= self.replicas
        )
