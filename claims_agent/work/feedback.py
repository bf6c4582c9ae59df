"""Reads the values that a work asks for from a live object."""

import orjson

from claims_agent.kube.api import Object
from registry.schema.work_feedback import MAX_FEEDBACK_LENGTH, FeedbackRule, FeedbackType, FeedbackValue, compile_path

_TYPES: dict[type, FeedbackType] = {bool: "Boolean", int: "Integer", float: "Number", str: "String"}


def feedback(live: Object, rule: FeedbackRule) -> FeedbackValue:
    matches = compile_path(rule.json_path).findall(live)
    if not matches or matches == [None]:
        return FeedbackValue(name=rule.name, problem="NotFound")
    value = matches[0] if len(matches) == 1 else matches
    type_ = "Json" if rule.type == "Json" else _TYPES.get(type(value), "Json")
    if rule.type not in (None, type_) and (rule.type, type_) != ("Number", "Integer"):
        return FeedbackValue(name=rule.name, type=type_, problem="WrongType")
    if type_ == "Json":
        value = orjson.dumps(value).decode()
    if isinstance(value, str) and len(value) > MAX_FEEDBACK_LENGTH:
        return FeedbackValue(name=rule.name, type=type_, problem="TooLarge")
    return FeedbackValue.model_validate({"name": rule.name, "type": rule.type or type_, "value": value})
