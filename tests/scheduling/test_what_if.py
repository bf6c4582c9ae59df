from registry.placement.capacity.demand import Demand
from registry.scheduling.reservations import WhatIf
from testbed.http import checked
from tests.placement.fleets import ask

ONE_CPU = {"requests": {"cpu": "1"}}


def on_loop(scene, action):
    async def run():
        return action()

    scene.settle()
    return scene.api.on_loop(run)


def test_previews_and_resizes_write_nothing_to_the_live_fleet(scene):
    scene.clusters("a", cpu="8")
    for name in ("web", "db"):
        scene.put(name, replicas=3, **ONE_CPU)
    scene.put("db", replicas=3, requests={"cpu": "100"})
    scene.clusters("b", cpu="4")
    live = scene.api.registry.reservations

    def snapshot():
        return live.fleet.generation, dict(live.excess("a")), dict(live.excess("b")), set(live.released)

    before = on_loop(scene, snapshot)
    evictions = checked(scene.http.get("/v1/clusters/a/drain-preview")).json()["evictions"]
    assert [scene.shares_in(each["after"]) for each in evictions] == [{"b": 3}, {}]
    assert scene.shares_in(scene.rebalance(dryRun=True)["after"]) == {"a": 2, "b": 1}
    assert not scene.rebalance("db", dryRun=True)["satisfied"]
    assert on_loop(scene, snapshot) == before


def test_reservations_accumulate_and_the_live_ones_show_through(scene):
    member = scene.api.join("a", {"resources": {"available": {"cpu": "20"}}})
    scene.put(replicas=4, **ONE_CPU)
    live = scene.api.registry.reservations
    web = scene.api.registry.placements.table["shop/web"]
    what_if = WhatIf(live)

    def room(state):
        answer = on_loop(scene, lambda: ask(state.fleet, replicas=100, allowPartial=True, **ONE_CPU))
        return 100 - answer.unplaced_replicas

    on_loop(scene, lambda: what_if.replace(web, None))
    assert (room(what_if), room(live)) == (20, 16)
    for owner in ("shop/x", "shop/y"):
        on_loop(scene, lambda owner=owner: what_if.add(owner, "a", Demand({"cpu": 1000}), 3))
    assert (room(what_if), room(WhatIf(what_if)), room(live)) == (14, 14, 16)
    scene.put("other", replicas=5, **ONE_CPU)
    assert (room(what_if), room(live)) == (9, 11)
    member.report(resources={"available": {"cpu": "18"}}, usage={"shop/x": {"cpu": "2"}})
    assert (room(what_if), room(live)) == (9, 9)
    scene.delete()
    assert (room(what_if), room(live)) == (9, 13)
    on_loop(scene, lambda: what_if.replace(None, web))
    assert (room(what_if), room(live)) == (9, 13)
    on_loop(scene, lambda: what_if.fleet.remove("a"))
    assert (room(what_if), room(live)) == (0, 13)
