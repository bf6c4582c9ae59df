"""Whether a Namespace holds anything of anyone else's, by discovery as extension API servers really give it."""

from urllib.parse import urlsplit

import pytest

from claims_agent.kube.api import KubeApi
from claims_agent.work.deletion_guard import holds_others
from tests.agent.servers import Server, kubeconfig
from tests.delivery.manifests import named


def served(plural, verbs):
    return {"name": plural, "kind": plural.title(), "namespaced": True, "verbs": verbs}


@pytest.mark.parametrize("widgets", [None, [{"metadata": {"name": "theirs"}}]])
def test_null_lists_in_discovery_are_empty_and_hide_nothing(tmp_path, widgets):
    replies = {
        "/apis": {"groups": [{"versions": [{"groupVersion": "example.com/v1"}]}]},
        "/api/v1": {"resources": None},
        "/apis/example.com/v1": {"resources": [served("reviews", None), served("widgets", ["list"])]},
        "/apis/example.com/v1/namespaces/shop/widgets": {"metadata": {}, "items": widgets},
    }
    with Server(lambda request: request.reply(replies[urlsplit(request.path).path])) as server:
        kube = KubeApi.connect(kubeconfig(tmp_path, server.url))
        assert holds_others(kube, named("v1", "Namespace", "shop")) == bool(widgets)
        assert kube.discover("v1", "Pod") is None
