"""Exports too large for one slice or one publication."""

from threading import Event
from types import SimpleNamespace

import orjson
import pytest

from claims_agent.services.exports import ExportInputs, build_export
from claims_agent.services.publisher import Publisher
from claims_agent.services.summaries import LocalSlice, ReadyNode
from claims_agent.workers import StopSignal, Workers
from registry.schema import jose
from testbed.http import checked
from testbed.processes import wait_until
from tests.services.publishing import services

SERVICE = {"type": "NodePort", "ipFamilies": ["IPv4"], "ports": [{"protocol": "TCP", "port": 80, "nodePort": 30080}]}


def addresses(count):
    return [f"10.0.{n // 250}.{n % 250}" for n in range(count)]


def offer(key, slices=1, pods=1, addressing="Pods", nodes=None):
    document = orjson.dumps({"family": "IPv4", "ports": [], "endpoints": [[each] for each in addresses(pods)]})
    local = [LocalSlice(key, f"s{n}", document) for n in range(slices)]
    return build_export(
        key, ExportInputs("2026-01-01T00:00:00Z", {}, addressing, orjson.dumps(SERVICE), local, nodes or {})
    )


def test_a_node_that_goes_changes_one_of_many_slices():
    nodes = {f"node-{each}": ReadyNode([{"type": "InternalIP", "address": each}], None) for each in addresses(1500)}
    before = offer("shop/cart", addressing="NodeInternalIP", nodes=nodes).slices
    del nodes["node-10.0.0.7"]
    after = offer("shop/cart", addressing="NodeInternalIP", nodes=nodes).slices
    assert sum(len(each.endpoints) for each in before.values()) == 1500
    assert max(len(each.endpoints) for each in before.values()) < 200
    assert sum(before[name] != after[name] for name in before) == 1


@pytest.fixture
def context(sqlite_api):
    """As much of a feature's context as a publisher uses."""
    member, stop = sqlite_api.join("a"), StopSignal()

    def call(method, path, body=None):
        return checked(member.http.request(method, path, content=body and body.encode()))

    def sign(payload, message_type):
        return jose.sign(payload, member.key, message_type)

    parts = {"run": member.run, "epoch": member.epoch, "call": call, "sign": sign}
    yield SimpleNamespace(member=member, stop=stop, workers=Workers(stop), **parts)
    stop.set()


def test_the_agent_splits_what_one_publication_cannot_hold(sqlite_api, context):
    desired = [offer("shop/big", slices=6, pods=1000), *(offer(f"shop/s{n}") for n in range(120))]
    exporter, due = SimpleNamespace(desired={each.key: each for each in desired}), Event()
    Publisher(context, exporter, due, lambda: None).start()

    def endpoints():
        return sum(each["exports"][0]["endpoints"] for each in services(sqlite_api.http).values())

    indexes = sqlite_api.registry.service_indexes
    wait_until(lambda: len(indexes.slices) == 126, "everything to be published")
    assert endpoints() == 6120
    exporter.desired = {}
    due.set()
    wait_until(lambda: not indexes.services, "everything to be withdrawn")
    assert not services(sqlite_api.http)
