"""The stages of a work's rollout: which one a cluster is in, and what each starts from."""

from registry.delivery.records import StageRule, WorkRecord
from registry.fleet.records import ClusterRecord
from registry.schema.rollouts import LAST_STAGE, StageStatus
from registry.schema.selectors import matches, requirements_of
from registry.schema.works import WorkSpec

REST = StageRule(name=LAST_STAGE)


def stage_rules(spec: WorkSpec) -> tuple[StageRule, ...]:
    """With a last one that every cluster matches, unless the spec has no stages."""
    rules = [
        StageRule(
            name=stage.name,
            selector=",".join(map(str, requirements_of(stage.label_selector))),
            max_clusters=stage.max_clusters,
            soak_seconds=stage.soak_seconds,
            approval=stage.approval,
        )
        for stage in spec.rollout.stages
    ]
    return (*rules, REST) if rules else ()


def stage_of(rules: tuple[StageRule, ...], cluster: ClusterRecord) -> int:
    """The index of the first stage that the cluster matches."""
    if len(rules) <= 1:
        return 0
    labels = cluster.all_labels
    return next(number for number, rule in enumerate(rules) if matches(requirements_of(rule.selector), labels))


def stage_name(rules: tuple[StageRule, ...], cluster: ClusterRecord) -> str | None:
    return rules[stage_of(rules, cluster)].name if rules else None


def initial_stages(rules: tuple[StageRule, ...], work: WorkRecord, passed: dict[str, int]) -> tuple[StageStatus, ...]:
    """`passed` has, by name, the stages that are on something newer than the work's stable generation."""
    gated = work.rollback is None
    return tuple(
        StageStatus(
            name=rule.name,
            generation=passed.get(rule.name, work.stable),
            approval=gated and rule.approval,
            soak_seconds=rule.soak_seconds if gated else 0,
        )
        for rule in rules
    )
