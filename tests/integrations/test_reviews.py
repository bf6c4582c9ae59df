"""Access reviews, held against what the routes really do."""

import itertools

from tests.integrations.calls import NEW_ROOT, declare, place

ACCESS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
RULES = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
GROUP = "multicluster.x-k8s.io"


def test_a_review_allows_exactly_what_is_served(api):
    declare(api.http, "a", {"name": "b", "clusterSet": "eu"})
    place(api.http), place(api.http, namespace="bank")
    callers = api.http, api.user("viewer", clusterSets=["eu"], namespaces=["shop"])
    resources = "clusterprofiles", "placementdecisions", "works"
    answers = set()
    for http, resource, namespace in itertools.product(callers, resources, ("", "default", "eu", "shop", "bank")):
        path = f"{NEW_ROOT}/namespaces/{namespace}/{resource}" if namespace else f"{NEW_ROOT}/{resource}"
        rules = http.post(RULES, json={"spec": {"namespace": namespace}}).json()["status"]["resourceRules"]
        for verb, method in (("list", "GET"), ("create", "POST")):
            asked = {"group": GROUP, "resource": resource, "namespace": namespace, "verb": verb}
            allowed = http.post(ACCESS, json={"spec": {"resourceAttributes": asked}}).json()["status"]["allowed"]
            assert allowed == http.request(method, path).is_success, asked
            if namespace:
                assert allowed == any(resource in each["resources"] and verb in each["verbs"] for each in rules), asked
            answers.add(allowed)
    assert answers == {True, False}


def test_a_review_that_cannot_be_answered_says_why(api):
    protobuf = {"Content-Type": "application/vnd.kubernetes.protobuf"}
    for options, status, words in [
        ({"content": b"k8s\x00\x12\x7f", "headers": protobuf}, 400, "protobuf"),
        ({"content": b"k8s\x00\x10\x01", "headers": protobuf}, 400, "protobuf"),
        ({"json": {"spec": {"resourceAttributes": {"verb": 1}}}}, 400, "resourceAttributes.verb"),
        ({"json": []}, 400, "must be an object"),
        ({"content": b" " * 5000}, 413, "limit"),
    ]:
        response = api.http.post(ACCESS, **options)
        assert (response.status_code, response.json()["kind"]) == (status, "Status")
        assert words in response.json()["message"]
