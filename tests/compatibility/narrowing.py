"""Finds what a newer OpenAPI document takes away from a program that was written against an older one."""

_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")


def narrowings(old_spec, new_spec):
    comparison = _Comparison(old_spec, new_spec)
    for path, operations in old_spec["paths"].items():
        for method, old in operations.items():
            where, new = f"{method.upper()} {path}", new_spec["paths"].get(path, {}).get(method)
            yield from comparison.operation(where, old, new) if new else [f"{where}: gone"]


class _Comparison:
    def __init__(self, old_spec, new_spec):
        self._old_schemas, self._new_schemas = (spec["components"]["schemas"] for spec in (old_spec, new_spec))

    def operation(self, where, old, new):
        if not set(old["x-access"]) <= set(new["x-access"]):
            yield f"{where}: fewer may call it"
        if new.get("x-max-body-bytes", 0) < old.get("x-max-body-bytes", 0):
            yield f"{where}: takes smaller bodies"
        yield from self._schema(f"{where} parameters", _parameters(old), _parameters(new), sent=True)
        yield from self._content(f"{where} body", old.get("requestBody", {}), new.get("requestBody", {}), sent=True)
        for status, response in old["responses"].items():
            if status not in new["responses"]:
                yield f"{where}: no longer answers {status}"
            else:
                yield from self._content(f"{where} {status}", response, new["responses"][status], sent=False)

    def _content(self, where, old, new, sent):
        for media_type, content in old.get("content", {}).items():
            if media_type not in new.get("content", {}):
                yield f"{where}: {media_type} is gone"
            else:
                schemas = content.get("schema", {}), new["content"][media_type].get("schema", {})
                yield from self._schema(where, *schemas, sent)

    def _schema(self, where, old, new, sent):
        """All that could be sent must still be taken, and all that may now come back must have been possible before."""
        old, new = _resolved(old, self._old_schemas), _resolved(new, self._new_schemas)
        if "anyOf" in old or "anyOf" in new:
            olds, news = old.get("anyOf", [old]), new.get("anyOf", [new])
            for form in olds if sent else news:
                pairs = [(form, other) for other in news] if sent else [(other, form) for other in olds]
                yield from min((list(self._schema(where, *pair, sent)) for pair in pairs), key=len)
        elif old.get("type") != new.get("type"):
            yield f"{where}: the type changed"
        else:
            yield from _bounds(where, old, new) if sent else ()
            yield from self._members(where, old, new, sent)

    def _members(self, where, old, new, sent):
        were, are = set(old.get("required", ())), set(new.get("required", ()))
        for name in are - were if sent else were - are:
            yield f"{where}.{name}: {'now required' if sent else 'may now be missing'}"
        for name, schema in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self._schema(f"{where}.{name}", schema, new["properties"][name], sent)
            else:
                yield f"{where}.{name}: gone"
        for inner in ("items", "additionalProperties"):
            if isinstance(old.get(inner), dict) and isinstance(new.get(inner), dict):
                yield from self._schema(f"{where}[]", old[inner], new[inner], sent)


def _bounds(where, old, new):
    for bound in (*_UPPER, *_LOWER):
        sign = 1 if bound in _UPPER else -1
        if bound in new and (bound not in old or sign * new[bound] < sign * old[bound]):
            yield f"{where}: {bound} is tighter"
    if "enum" in new and not set(old.get("enum", [None])) <= set(new["enum"]):
        yield f"{where}: takes fewer values"
    for keyword in ("pattern", "const", "default"):
        if new.get(keyword, old.get(keyword)) != old.get(keyword):
            yield f"{where}: the {keyword} changed"


def _parameters(operation):
    parameters = operation.get("parameters", ())
    return {
        "properties": {each["name"]: each["schema"] for each in parameters},
        "required": [each["name"] for each in parameters if each.get("required")],
    }


def _resolved(schema, schemas):
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
