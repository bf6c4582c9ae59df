"""Finds what a newer OpenAPI document takes away from a program that was written against an older one.

A change to a keyword that is not understood here counts as a loss, so that none passes unseen.
"""

_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_INNER = ("items", "additionalProperties", "propertyNames")
_REMARKS = ("title", "description", "example", "examples", "deprecated")
_UNDERSTOOD = {*_UPPER, *_LOWER, *_INNER, *_REMARKS, "type", "enum", "const", "default", "properties", "required"}


def narrowings(old_spec, new_spec):
    comparison = _Comparison(old_spec, new_spec)
    for name, scheme in old_spec["components"]["securitySchemes"].items():
        if new_spec["components"]["securitySchemes"].get(name) != scheme:
            yield f"security scheme {name}: changed"
    for path, operations in old_spec["paths"].items():
        for method, old in operations.items():
            where, new = f"{method.upper()} {path}", new_spec["paths"].get(path, {}).get(method)
            yield from comparison.operation(where, old, new) if new else [f"{where}: gone"]


class _Comparison:
    def __init__(self, old_spec, new_spec):
        self._old_schemas, self._new_schemas = (spec["components"]["schemas"] for spec in (old_spec, new_spec))

    def operation(self, where, old, new):
        if old["operationId"] != new["operationId"]:
            yield f"{where}: renamed, and so is its method in a generated client"
        if not set(old["x-access"]) <= set(new["x-access"]) or (new["security"] and not old["security"]):
            yield f"{where}: fewer may call it"
        if new.get("x-max-body-bytes", 0) < old.get("x-max-body-bytes", 0):
            yield f"{where}: takes smaller bodies"
        yield from self._schema(f"{where} parameters", _parameters(old), _parameters(new), sent=True)
        old_body, new_body = old.get("requestBody", {}), new.get("requestBody", {})
        if new_body.get("required") and not old_body.get("required"):
            yield f"{where}: now needs a body"
        yield from self._content(f"{where} body", old_body, new_body, sent=True)
        for status, response in old["responses"].items():
            if status not in new["responses"]:
                yield f"{where}: no longer answers {status}"
            else:
                reply = _as_asked_by(old, new["responses"][status])
                yield from self._content(f"{where} {status}", response, reply, sent=False)

    def _content(self, where, old, new, sent):
        for name in old.get("headers", {}).keys() - new.get("headers", {}).keys():
            yield f"{where}: the header {name} is gone"
        for media_type, content in old.get("content", {}).items():
            if media_type not in new.get("content", {}):
                yield f"{where}: {media_type} is gone"
            else:
                schemas = content.get("schema", {}), new["content"][media_type].get("schema", {})
                yield from self._schema(where, *schemas, sent)

    def _schema(self, where, old, new, sent):
        """All that could be sent must still be taken, and all that may now come back must have been possible before."""
        old, new = _resolved(old, self._old_schemas), _resolved(new, self._new_schemas)
        if sent and "default" in old and old["default"] != new.get("default"):
            yield f"{where}: the default changed"
        if "anyOf" in old or "anyOf" in new:
            olds, news = _forms(old), _forms(new)
            for form in olds if sent else news:
                pairs = [(form, other) for other in news] if sent else [(other, form) for other in olds]
                yield from min((list(self._schema(where, *pair, sent)) for pair in pairs), key=len)
            return
        given, taken = (old, new) if sent else (new, old)
        if taken.get("type") not in (None, given.get("type"), "number" if given.get("type") == "integer" else None):
            yield f"{where}: the type changed"
        else:
            yield from _constraints(where, given, taken, sent)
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
        for keyword in _INNER:
            inner = old.get(keyword, True), new.get(keyword, True)
            if False not in inner and inner != (True, True):
                yield from self._schema(f"{where}[]", *({} if each is True else each for each in inner), sent)
            elif sent and inner[1] is False and inner[0] is not False:
                yield f"{where}: takes no other fields"


def _as_asked_by(old_operation, response):
    """Less the forms of reply that come only with a parameter which the old operation did not have."""
    could_send = {None, *(each["name"] for each in old_operation.get("parameters", ()))}
    content = {}
    for media_type, each in response.get("content", {}).items():
        schema = each.get("schema", {})
        if "anyOf" in schema:
            schema = schema | {"anyOf": [form for form in schema["anyOf"] if form.get("x-only-with") in could_send]}
        content[media_type] = {"schema": schema}
    return response | {"content": content}


def _constraints(where, given, taken, sent):
    """What `taken` asks of a value that `given` does not promise."""
    for bound in (*_UPPER, *_LOWER) if sent else ():
        sign = 1 if bound in _UPPER else -1
        if bound in taken and (bound not in given or sign * taken[bound] < sign * given[bound]):
            yield f"{where}: {bound} is tighter"
    if (allowed := _values(taken)) and not (_values(given) and all(each in allowed for each in _values(given))):
        yield f"{where}: {'takes fewer values' if sent else 'may now have other values'}"
    for keyword in taken.keys() - _UNDERSTOOD:
        if taken[keyword] != given.get(keyword):
            yield f"{where}: the {keyword} changed"


def _values(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _forms(schema):
    """Each alternative, with the constraints that stand beside `anyOf`."""
    beside = {keyword: value for keyword, value in schema.items() if keyword not in ("anyOf", "default")}
    return [beside | form for form in schema.get("anyOf", [{}])]


def _parameters(operation):
    parameters = {f"{each['in']}.{each['name']}": each for each in operation.get("parameters", ())}
    return {
        "properties": {name: each["schema"] for name, each in parameters.items()},
        "required": [name for name, each in parameters.items() if each.get("required")],
    }


def _resolved(schema, schemas):
    beside = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
    return schemas[schema["$ref"].rpartition("/")[2]] | beside if "$ref" in schema else schema
