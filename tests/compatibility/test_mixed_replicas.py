"""What this release holds back while a replica of 0.1.0 serves. `rehearsal.py` shows the same beside the real one."""

import gzip
import json
from pathlib import Path

from pydantic.alias_generators import to_camel

from registry.fleet.upgrades import _ADDED_FIELDS
from registry.store.tables import REPLICAS
from testbed.http import checked
from testbed.tools import CHECKOUT
from tests.compatibility.new_features import NEW_WRITES, ROOT
from tests.delivery.harness import WorkScenario
from tests.delivery.manifests import config_map


def fields_of(spec, schema):
    """Each field of a schema, however deep, as a dotted path."""
    schema = spec["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], schema)
    for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from fields_of(spec, inner)
    for name, inner in schema.get("properties", {}).items():
        yield name
        yield from (f"{name}.{path}" for path in fields_of(spec, inner))


def test_every_field_that_was_added_to_a_stored_body_is_listed():
    first = json.loads(gzip.decompress(Path(__file__).with_name("openapi-0.1.0.json.gz").read_bytes()))
    present = json.loads((CHECKOUT / "openapi/openapi.json").read_text())
    for model, listed in _ADDED_FIELDS.items():
        old, new = (set(fields_of(spec, {"$ref": model.__name__})) for spec in (first, present))
        added = {path for path in new - old if path.rpartition(".")[0] in {"", *old}}
        assert added == {".".join(map(to_camel, path.split("."))) for path in listed}, model


def test_new_features_wait_until_the_last_old_replica_is_gone(sqlite_api):
    api, now = sqlite_api, sqlite_api.clock.now()
    old = REPLICAS.insert().values(id="old", started_at=now + 1, flushed_at=now, log_format=None)

    def execute(statement):
        api.on_loop(lambda: api.core.fleet.database.write(lambda connection: connection.execute(statement)))

    def refused():
        replies = {cause: api.http.request(method, path, json=body) for cause, method, path, body in NEW_WRITES}
        for cause, reply in replies.items():
            assert reply.is_success or reply.json()["code"] == "UpgradeInProgress", reply.text
            assert reply.is_success or cause in reply.json()["detail"]
        return {reply.is_error for reply in replies.values()}

    execute(old)
    api.restart()
    scenario = WorkScenario(api, ["cluster-1"])
    scenario.works_api.place()
    for name in ("web", "leaving"):
        scenario.works_api.put(config_map(name), name=name, rollout={"maxClusters": 1})
    scenario.works_api.delete("leaving")
    assert api.http.get(f"{ROOT}/works/leaving").status_code == 404, "0.1.0 would deliver it again"
    assert scenario.workers["cluster-1"].order("leaving")["action"] == "Remove"
    assert refused() == {True}

    remove = REPLICAS.delete().where(REPLICAS.c.id == "old")
    execute(remove)
    checked(api.http.patch("/v1/clusters/cluster-1", json={"labels": {"while": "it-stalled"}}))
    execute(old)
    assert refused() == {True}
    execute(remove)
    assert refused() == {False}
