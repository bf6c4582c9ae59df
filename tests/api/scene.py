"""A registry that holds one of everything, and for each operation of the spec a request that it accepts."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlencode

from joserfc import jws

from registry.schema import agent, jose, service_exchange
from registry.schema.trust import JoinTokenText
from testbed.http import checked
from tests.fixtures.service_accounts import ServiceAccounts, exchange_form

_ACCOUNTS = ServiceAccounts()
_STATE = {
    "serviceAccounts": _ACCOUNTS.published,
    "claims": {"region": "geneva"},
    "labels": {"topology.kubernetes.io/region": "geneva"},
    "kubernetesVersion": "v1.34.3",
    "apis": ["batch/v1"],
    "clockSkewSeconds": 1,
    "resources": {"allocatable": {"cpu": "64"}, "available": {"cpu": "60"}},
    "usage": {"shop/web": {"cpu": "1"}},
}
_EXPORTS = {
    "exports": {"shop/web": {"createdAt": "2026-01-01T00:00:00Z", "type": "ClusterSetIP", "ports": [{"port": 80}]}},
    "slices": {"shop/web/a": {"ports": [{"port": 80, "target": 8080}], "endpoints": [{"address": "10.4.0.7"}]}},
}
# The first match gives the name that an operation is called with.
_NAMES = [
    (r"DELETE /v1/clustersets/|PUT /v1/clustersets/", "spare"),
    (r"(DELETE /v1/clusters/|.*:revoke)", "spare"),
    (r".*/(clusters|clusterprofiles)/\{name\}", "geneva-1"),
    (r"GET (/v1/clustersets|/api/v1/namespaces)/\{name\}", "default"),
    (r".*/placementdecisions/", "web-0"),
    (r".*/works/\{name\}(:promote|:rollback|/revisions)", "staged"),
    (r".*", "web"),
]
# Each of these undoes what an earlier operation needs.
_LAST = [r".*:cancel", r"DELETE .*/(works|job-pools)/", r"DELETE ", r".*/agent/key", r".*/agent/leave"]


def operations_of(spec):
    """Such as `GET /v1/clusters`, with reads first, in an order in which each can succeed."""

    def turn(name):
        return next((place for place, last in enumerate(_LAST, 2) if re.match(last, name)), not name.startswith("GET"))

    found = {f"{method.upper()} {path}": each for path, item in spec["paths"].items() for method, each in item.items()}
    return {name: found[name] for name in sorted(found, key=turn)}


def signed(text, key, message_type):
    return jws.serialize_compact({"alg": "ES256", "typ": message_type, "kid": key.thumbprint()}, text, key)


@dataclass
class Message:
    document: object = None
    body_of: Callable[[str], str] = str
    """Makes the body from the document's text, which it signs where the protocol asks for that."""
    form: str | None = None

    @property
    def body(self):
        return self.form if self.document is None else self.body_of(json.dumps(self.document))


class Scene:
    def __init__(self, api):
        self.api = api
        self.operations = operations_of(api.http.get("/openapi.json").json())
        self.member = api.join("geneva-1", _STATE, labels={"env": "prod"})
        self._other, self._joined, self._next_key = api.join("chicago-2"), 0, None
        api.declare("spare", endpoint={"server": "https://spare.example.com"})
        api.add_set("spare")
        self._ids = {
            kind: checked(api.http.post(f"/v1/{kind}", json=body)).json()["id"]
            for kind, body in (("tokens", {"name": "spare", "role": "viewer"}), ("join-tokens", {}))
        }
        checked(api.http.put("/v1/namespaces/shop/placements/batch", json={}))
        for kind in ("placements", "scores", "works", "job-pools"):
            self.send(f"PUT /v1/namespaces/{{namespace}}/{kind}/{{name}}")
        self._generation = self._put_staged_work()
        self.send("PUT /v1/namespaces/{namespace}/quota")
        self.send("POST /v1/agent/exports")

    def client(self, operation):
        return self.member.http if " /v1/agent/" in operation else self.api.http

    def path_parameters(self, operation):
        known = {
            "name": next(name for pattern, name in _NAMES if re.match(pattern, operation)),
            "namespace": "default" if "clusterprofiles" in operation else "shop",
            "cluster_set": "default",
            "generation": getattr(self, "_generation", None),
            "id": self._ids.get(operation.split("/")[-2]),
        }
        return {name: known[name] for name in re.findall(r"\{(.*?)\}", operation)}

    def url(self, operation):
        return operation.split()[1].format(**self.path_parameters(operation))

    def query(self, operation):
        if operation.endswith("/imports/changes"):
            return {"since": self.api.core.fleet.revision}
        return {"audience": "chicago-2"} if operation.endswith("/identity") else {}

    def message(self, operation):
        """Good for one request: nonces and sequence numbers are spent."""
        if operation.startswith("POST /v1/agent/") and (sign := getattr(self, f"_{operation.split('/')[-1]}", None)):
            return sign()
        if operation.endswith((":promote", ":rollback")):
            earlier, self._generation = self._generation, self._put_staged_work()
            return Message({"generation": self._generation if operation.endswith(":promote") else earlier})
        if operation == "POST /v1/oauth/token":
            return Message(form=urlencode(exchange_form(_ACCOUNTS.token(self.api, "geneva-1"))))
        content = self.operations[operation].get("requestBody", {}).get("content", {})
        return Message(content.get("application/json", {}).get("example"))

    def send(self, operation):
        method, body = operation.split()[0], self.message(operation).body
        return checked(self.client(operation).request(method, self.url(operation), content=body))

    def accepted(self, operation):
        if operation == "POST /v1/agent/key":
            self.member.key = self._next_key
            self.member.open(renew=True)

    def _put_staged_work(self):
        """A new generation that awaits approval."""
        stages = [{"name": f"s{self.api.core.fleet.revision}", "approval": True}]
        spec = {"placement": "batch", "manifests": [], "rollout": {"stages": stages}}
        return checked(self.api.http.put("/v1/namespaces/shop/works/staged", json=spec)).json()["generation"]

    def _signed_as(self, field, message_type, document, key=None, **beside):
        key = key or self.member.key
        return Message(document, lambda text: json.dumps({field: signed(text, key, message_type), **beside}))

    def _in_order(self, sequence):
        return {"id": self.member.id, "run": self.member.run, "epoch": self.member.epoch, "sequence": sequence}

    def _join(self):
        self._joined += 1
        token, key, name = self.api.join_token(), jose.generate_key(), f"new-{self._joined}"
        statement = {"name": name, "id": name, "tokenId": JoinTokenText.parse(token).id}
        return self._signed_as("proof", agent.JOIN_TYPE, statement, key, token=token, publicKey=jose.public_jwk(key))

    def _session(self):
        # Of a cluster of its own, since a statement with no epoch would supersede the member's.
        other = self._other
        statement = {"nonce": self.api.core.agent_tokens.issue_nonce(), "run": other.run, "epoch": other.epoch}
        return self._signed_as("proof", agent.SESSION_TYPE, statement, other.key)

    def _report(self):
        self.member.sequence += 1
        return self._signed_as("report", agent.REPORT_TYPE, self._in_order(self.member.sequence) | {"state": _STATE})

    def _exports(self):
        sequence = checked(self.member.http.get(service_exchange.EXPORTS_PATH)).json()["sequence"] + 1
        return self._signed_as("publication", service_exchange.PUBLICATION_TYPE, self._in_order(sequence) | _EXPORTS)

    def _key(self):
        old, new = self.member.key, jose.generate_key()
        self._next_key = new
        statement = {"oldThumbprint": old.thumbprint(), "newThumbprint": new.thumbprint()}
        proof = signed(json.dumps(statement), new, agent.ROTATION_TYPE)
        beside = {"publicKey": jose.public_jwk(new), "newKeyProof": proof}
        return self._signed_as("oldKeyProof", agent.ROTATION_TYPE, statement, **beside)
