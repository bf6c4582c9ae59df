"""A resource placement's rolling update, or the staged update strategy that its runs name."""

from registry.cli.conversion.drafts import Draft, Spec, cluster_count, compact, dns_label, seconds
from registry.cli.conversion.fields import Fields, Original
from registry.cli.conversion.inputs import KUBEFLEET, Inputs
from registry.cli.conversion.selection import read_selector


def rollout_spec(placement: Original, work: Draft, inputs: Inputs, clusters: int) -> Spec:
    """`clusters` is how many the placement chooses, or 0 if that is not fixed."""
    strategy = placement.spec.child("strategy")
    if strategy.choice("type", "RollingUpdate", "External") == "RollingUpdate":
        config = strategy.child("rollingUpdate")
        config.drop_unless("maxSurge", "25%", "a move always starts the new clusters before it leaves the old")
        config.drop_unless("unavailablePeriodSeconds", 60, "use the option readyWhen, or a stage's soakSeconds")
        return {"maxClusters": cluster_count(config, "maxUnavailable", "25%", clusters)}
    staged = _staged_strategy(placement, inputs)
    if staged is None:
        strategy.note(
            "type", "the input has no staged update strategy for it, so each change waits for `works promote`"
        )
        return {"stages": [{"name": "all", "approval": True, "maxClusters": 1}]}
    strategy.note("type", f"each change starts the stages of {staged.title} with no run; other clusters come last")
    work.originals.append(staged)
    return {"stages": _stages(staged.spec.children("stages"))}


def _staged_strategy(placement: Original, inputs: Inputs) -> Original | None:
    """That of its last run in the input, or else the only one."""
    prefix = "Cluster" if placement.kind.startswith("Cluster") else ""

    def in_scope(kind: str) -> list[Original]:
        return [e for e in inputs.of_kind(KUBEFLEET, prefix + kind) if prefix or e.namespace == placement.namespace]

    strategies = in_scope("StagedUpdateStrategy")
    if runs := [run for run in in_scope("StagedUpdateRun") if run.spec.text("placementName") == placement.name]:
        name = runs[-1].spec.text("stagedRolloutStrategyName")
        strategies = [each for each in strategies if each.name == name]
    return strategies[0] if len(strategies) == 1 else None


def _stages(configs: list[Fields]) -> list[Spec]:
    stages: list[Spec] = []
    approvals: list[Fields] = []  # One after a stage is one before the next.
    for config in configs:
        before, after = config.children("beforeStageTasks"), config.children("afterStageTasks")
        approvals += [task for task in before if task.choice("type", "Approval")]
        waits = [task for task in after if task.choice("type", "Approval", "TimedWait") == "TimedWait"]
        if config.has("labelSelector"):
            stage = compact(
                name=dns_label(config.text("name")),
                labelSelector=read_selector(config),
                maxClusters=cluster_count(config, "maxConcurrency", 1),
                soakSeconds=max((seconds(task, "waitTime") for task in waits), default=0),
                approval=bool(approvals),
            )
            config.drop_unless("sortingLabelKey", None, "a stage's clusters take turns by name")
            stages.append(stage)
            approvals = []
        else:
            config.drop(None, "with no labelSelector it has no clusters")
        approvals += [task for task in after if task not in waits]
    for task in approvals:
        task.drop(None, "no stage follows that could wait for this approval")
    return stages
