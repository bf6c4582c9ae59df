"""The ManifestWork that a ManifestWorkReplicaSet holds as its template."""

from fnmatch import fnmatchcase

from pydantic import ValidationError

from registry.cli.conversion.drafts import Spec, compact, target_of
from registry.cli.conversion.fields import Fields
from registry.schema.base import describe_invalid
from registry.schema.work_feedback import FeedbackRule
from registry.schema.work_manifests import Manifest, check_manifest, group_kind


def work_fields(template: Fields) -> Spec:
    """The work's `manifests` and `options`."""
    manifests = [_manifest(each) for each in template.child("workload").children("manifests")]
    template.child("workload").skip("manifests")
    targeted: list[tuple[Manifest, Spec]] = []
    for config in template.children("manifestConfigs"):
        found = _identified(config.child("resourceIdentifier"), manifests)
        strategy = config.child("updateStrategy")
        kind = strategy.choice("type", "Update", "CreateOnly", "ServerSideApply", "ReadOnly")
        if kind == "ReadOnly":
            config.drop(None, "a work cannot only read an object, so its manifest is left out too")
            manifests = [each for each in manifests if each not in found]
            continue
        option = compact(createOnly=kind == "CreateOnly", feedback=_feedback(config))
        if kind == "ServerSideApply":
            option |= compact(ignoreFields=_ignored_fields(strategy.child("serverSideApply")))
        config.skip("feedbackScrapeType")  # The agent always watches.
        targeted += [(each, option) for each in found if option]

    options: list[Spec] = [{"adopt": True}]  # The work agent takes over whatever it finds.
    deletion = template.child("deleteOption")
    policy = deletion.choice("propagationPolicy", "Foreground", "Orphan", "SelectivelyOrphan")
    if policy == "Orphan":
        options.append({"orphan": True})
    elif policy == "SelectivelyOrphan":
        for rule in deletion.child("selectivelyOrphans").children("orphaningRules"):
            targeted += [(each, {"orphan": True}) for each in _identified(rule, manifests)]
    template.drop_unless("executor", None, "the work has the permissions of whoever syncs it")
    options += [{"target": target_of(each)} | option for each, option in targeted if each in manifests]
    return {"manifests": manifests, "options": options}


def _manifest(fields: Fields) -> Manifest:
    try:
        return check_manifest(fields.values)
    except ValueError as error:
        raise fields.error(None, str(error)) from None


def _identified(identifier: Fields, manifests: list[Manifest]) -> list[Manifest]:
    group, resource, name, namespace = map(identifier.text, ("group", "resource", "name", "namespace"))
    found = [
        each
        for each in manifests
        if group_kind(each)[0] == group
        and resource in _plurals(each["kind"].lower())
        and fnmatchcase(each["metadata"]["name"], name)
        and fnmatchcase(each["metadata"].get("namespace") or "", namespace)
    ]
    if not found:
        identifier.note(None, "it matches no manifest, so its rules are left out")
    return found


def _plurals(kind: str) -> tuple[str, ...]:
    """Only a cluster's discovery knows which of them is the resource's name."""
    return kind, f"{kind}s", f"{kind}es", f"{kind[:-1]}ies"


def _feedback(config: Fields) -> list[Spec]:
    rules = []
    for rule in config.children("feedbackRules"):
        if rule.choice("type", "JSONPaths", "WellKnownStatus") == "WellKnownStatus":
            rule.drop(None, "a work's status has health and ready replicas already; name other values by jsonPath")
            continue
        for each in rule.children("jsonPaths"):
            converted = {"name": each.text("name"), "jsonPath": each.text("path")}
            try:
                FeedbackRule.model_validate(converted)
            except ValidationError as error:
                each.drop(None, describe_invalid(error))
            else:
                rules.append(converted)
    return rules


def _ignored_fields(config: Fields) -> list[str]:
    config.drop_unless("fieldManager", "work-agent", "the agent applies under its own name")
    if not config.flag("force"):
        config.note("force", "the agent always forces a conflict; use ignoreFields for what others own")
    pointers = []
    for each in config.children("ignoreFields"):
        each.drop_unless("condition", "OnSpokePresent", "the fields are ignored even when the manifest changes")
        pointers += each.texts("jsonPointers")
        for number, path in enumerate(each.texts("jsonPaths")):
            steps = path.removeprefix("$").removeprefix(".").split(".")
            if all(step.replace("-", "_").isidentifier() for step in steps):
                pointers.append("/" + "/".join(steps))
            else:
                each.note(f"jsonPaths[{number}]", "left out: only a path of plain names becomes a JSON Pointer")
    return pointers
