"""Reads the spec of an access review from Kubernetes' protobuf encoding, in which kubectl sends built-in kinds."""

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from registry.schema.errors import Invalid
from registry.schema.multicluster import Object

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"

Fields = dict[int, "str | tuple[str, Fields]"]
"""By its number: a text field's name, or a message field's name and its own fields."""

_MAGIC = b"k8s\x00"
# The numbers are those of generated.proto in k8s.io/api/authorization/v1.
ACCESS_SPEC: Fields = {
    1: ("resourceAttributes", {1: "namespace", 2: "verb", 3: "group", 5: "resource", 6: "subresource", 7: "name"}),
    2: ("nonResourceAttributes", {1: "path", 2: "verb"}),
}
RULES_SPEC: Fields = {1: "namespace"}


def read_object(body: bytes, spec: Fields) -> Object:
    try:
        if not body.startswith(_MAGIC):
            raise DecodeError
        found: Object = _read(body.removeprefix(_MAGIC), {2: ("object", {2: ("spec", spec)})}).get("object", {})
    except (DecodeError, UnicodeDecodeError):
        raise Invalid("the body is not in Kubernetes' protobuf encoding", code="Malformed") from None
    return found


def _read(message: bytes, fields: Fields) -> Object:
    found: Object = {}
    for each in UnknownFieldSet(Empty.FromString(message)):
        if field := fields.get(each.field_number):
            if not isinstance(each.data, bytes):
                raise DecodeError
            if isinstance(field, str):
                found[field] = each.data.decode()
            else:
                found[field[0]] = _read(each.data, field[1])
    return found
