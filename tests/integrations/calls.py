"""Requests that these tests share. `http` is a client of a registry or of an API server."""

import json
from contextlib import contextmanager

from testbed.http import checked

ROOT = "/apis/multicluster.x-k8s.io/v1alpha1"
NEW_ROOT = "/apis/multicluster.x-k8s.io/v1alpha2"
MEMBER_ID = "multicluster.x-k8s.io/inventory-member-id"
PROFILES = f"{ROOT}/clusterprofiles"
DECISIONS = f"{ROOT}/placementdecisions"

# Each claim but the last three can be a property. The awkward one is text that a YAML parser refuses or alters.
CLAIMS = {
    "awkward": "<b>\x7f\x85\u2028\ufffe\n\U0001f30d",
    "example.com/longest": "\u00e9" * 1024,
    "empty": "",
    "too-long": "x" * 1025,
    f"{'a' * 60}.{'b' * 60}.{'c' * 60}.{'d' * 60}/{'name' * 10}": "its name is too long",
}


def declare(http, *clusters):
    items = [{"name": each} if isinstance(each, str) else each for each in clusters]
    for name in {item["clusterSet"] for item in items if "clusterSet" in item}:
        checked(http.put(f"/v1/clustersets/{name}", json={}))
    checked(http.post("/v1/clusters:import", json={"items": items}))


def numbered(count, prefix="c"):
    return [f"{prefix}{number:03}" for number in range(count)]


def place(http, name="web", namespace="shop", **spec):
    return checked(http.put(f"/v1/namespaces/{namespace}/placements/{name}", json=spec)).json()


def get(http, path, **params):
    return checked(http.get(path, params=params)).json()


def version(http, path=PROFILES):
    return get(http, path)["metadata"]["resourceVersion"]


def names(listing):
    return [each["metadata"]["name"] for each in listing["items"]]


def chosen(slices):
    return [entry["clusterProfileRef"]["name"] for each in slices for entry in each["decisions"]]


@contextmanager
def watching(http, path, **params):
    with http.stream("GET", path, params={"watch": "true", **params}) as response:
        assert response.status_code == 200, response.read()
        yield _events(response)


def _events(response):
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(json.loads, lines)


def events_until(http, path, last, **params):
    """Those before the first event for the object named `last`."""
    seen = []
    with watching(http, path, **params) as events:
        for event in events:
            if event["object"]["metadata"].get("name") == last:
                return seen
            seen.append(event)
    raise AssertionError(f"the watch ended before {last}: {seen}")


def brief(events):
    return [(event["type"], event["object"]["metadata"].get("name")) for event in events]


def chosen_after_each(slices, events):
    """What an informer that holds these slices takes for chosen after each event."""
    held = {each["metadata"]["name"]: each for each in slices}
    for event in events:
        held[event["object"]["metadata"]["name"]] = {"decisions": []} if event["type"] == "DELETED" else event["object"]
        yield set(chosen(held.values()))
