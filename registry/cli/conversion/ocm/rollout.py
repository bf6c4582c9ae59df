"""A ManifestWorkReplicaSet's rollout strategy, with the decision groups of its Placement."""

from registry.cli.conversion.drafts import Spec, cluster_count, compact, dns_label, seconds
from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.selection import read_selector


def rollout_spec(strategy: Fields, placement: Original | None) -> Spec:
    kind = strategy.choice("type", "All", "Progressive", "ProgressivePerGroup")
    config = strategy.child(kind[0].lower() + kind[1:])
    rollout: Spec = {}
    if config.text("progressDeadline", "None") != "None":
        rollout["timeoutSeconds"] = max(1, seconds(config, "progressDeadline"))
    elif kind != "All":
        config.note("progressDeadline", "there is always a deadline here: rollout.timeoutSeconds, by default 600")
    if kind == "All":
        config.skip("minSuccessTime", "maxFailures")  # They do nothing under All.
        return rollout

    if failures := cluster_count(config, "maxFailures", 0, least=0):
        rollout["maxFailures"] = failures
        config.note("maxFailures", "it counts over all stages here, mandatory groups included")
    groups = placement.spec.child("decisionStrategy").child("groupStrategy") if placement else None
    if kind == "Progressive" and config.has("maxConcurrency"):
        rollout["maxClusters"] = cluster_count(config, "maxConcurrency", 1)
    elif groups is None:
        rollout["maxClusters"] = 1
        strategy.note("type", "the Placement's groups are not in the input, so one cluster is updated at a time")
    elif groups.values.get("clustersPerDecisionGroup") in (None, "100%"):
        groups.skip("clustersPerDecisionGroup")
    else:
        rollout["maxClusters"] = cluster_count(groups, "clustersPerDecisionGroup", 1)
        groups.note("clustersPerDecisionGroup", "the next cluster starts when one is available, not a whole group")

    stages = _stages(config, groups.children("decisionGroups") if groups else [])
    if soak := seconds(config, "minSuccessTime"):
        stages = [stage | {"soakSeconds": soak} for stage in stages]
        config.note("minSuccessTime", "only a named group soaks, as a whole; single clusters and the rest do not")
    return rollout | compact(stages=stages)


def _stages(config: Fields, groups: list[Fields]) -> list[Spec]:
    names, first = [group.text("groupName") for group in groups], []
    for each in config.children("mandatoryDecisionGroups"):
        name, index = each.text("groupName"), each.number("groupIndex", 0)
        if name in names:
            first.append(names.index(name))
        elif not name and 0 <= index < len(names):
            first.append(index)
            each.note("groupIndex", f"taken to be the group {names[index]}")
        else:
            each.drop(None, "the Placement in the input has no such group")
    order = list(dict.fromkeys([*first, *range(len(groups))]))
    if order != sorted(order):
        config.note(
            "mandatoryDecisionGroups", "these stages come first, so they take a cluster that matches two groups"
        )
    stages = []
    for index in order:
        selector = groups[index].child("groupClusterSelector")
        if read_selector(selector, "claimSelector"):
            groups[index].drop(None, "a stage cannot select by claim, so its clusters come last")
        else:
            stages.append(compact(name=dns_label(names[index]), labelSelector=read_selector(selector)))
    return stages
