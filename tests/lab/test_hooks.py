"""A chart's migration, as a real Job."""

from testbed.lab import workloads
from tests.delivery.manifests import config_map, helm
from tests.lab.test_health import place, put_work, until_said


def test_a_migration_runs_before_each_version_and_one_that_fails_keeps_the_old(lab, namespace):
    def release(version, script):
        migrate = helm(workloads.job(script) | {"metadata": {"name": "migrate"}}, "pre-install,pre-upgrade")
        page = config_map("page", v=version)
        put_work(lab, namespace, page, migrate)

    place(lab, namespace)
    release("1", "true")
    until_said(lab, namespace, "Available", "", "the pre-install hook succeeded")

    release("2", "exit 3")

    until_said(lab, namespace, "Applied", "pre-upgrade hook Job migrate, which failed", "exit code 3")
    assert lab.clusters[1].api.get(f"/api/v1/namespaces/{namespace}/configmaps/page")["data"] == {"v": "1"}
