"""A slow solver written straight from the rules, sharing nothing with the engine, and random problems for both.

It knows the part of the query language that `random_problem` uses.
"""

from collections import Counter
from fractions import Fraction
from itertools import combinations

from tests.placement.fleets import cluster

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
    return cluster(name, labels, free={"cpu": str(rng.choice([rng.randrange(5), rng.randrange(20)]))}, taints=taints)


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
        self.rules = [rule for rule in query["spread"] if "whenUnsatisfiable" not in rule]
        self.labels = {one.name: one.labels for one in clusters}
        self.weights = {entry["clusters"][0]: entry["weight"] for entry in query.get("weights", [])}
        current = {share["cluster"]: share["replicas"] or 1 for share in query.get("current", [])}
        if "replicas" not in query:
            current = dict.fromkeys(current, 1)
        self.room, self.tier, self.merit = {}, {}, {}
        for one in clusters:
            self._consider(one, current.get(one.name, 0))
        self.held = {name: share for name, share in current.items() if name in self.room}

    def _consider(self, one, held):
        effects = [taint.effect for taint in one.taints]
        room = held + one.available["cpu"] // 1000 if "requests" in self.query else ENDLESS
        room = held if "NoSchedule" in effects else room
        tier = one.labels.get("tier") if "fallbacks" in self.query else "0"
        needed = self.query.get("replicas", 1) if self.query["division"] == "Duplicate" else 1
        labelled = all(rule["by"] in one.labels for rule in self.rules)
        if room >= needed and tier and labelled and "NoExecute" not in effects and self.weights.get(one.name) != 0:
            grade = f"grade={one.labels.get('grade')}"
            score = sum(term["weight"] for term in self.query.get("prefer", []) if term["labelSelector"] == grade)
            self.room[one.name], self.tier[one.name] = room, tier
            self.merit[one.name] = (tier, not held, "PreferNoSchedule" in effects, -score, -room)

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
        return [names for names in self.holding_sets() if len(names) <= (self.replicas or ENDLESS)]

    def most_placeable(self):
        sets = (s for s in self.subsets() if len(s) <= self.replicas and self.allowed(s, minimums=False))
        return min(self.replicas, max(sum(map(self.room.get, names)) for names in sets))

    def can_grow(self, names):
        """Whether this answer's clusters can take the replicas with no current share lowered."""
        needed = sum(self.held.get(name, 1) for name in names)
        return names >= set(self.held) and needed <= (self.replicas or ENDLESS)

    def can_shrink(self, names):
        return names <= set(self.held) and sum(map(self.held.get, names)) >= self.replicas
