import re
from contextlib import ExitStack

from testbed import demo_pods
from testbed.demo import Demo
from testbed.kube_api import NAMESPACES


def test_the_demo_serves_every_call_while_a_cluster_is_drained(lab, capsys):
    with ExitStack() as cleanup:
        demo = Demo(cleanup)
        demo.lab = lab
        cleanup.callback(lab.clusters[0].api.delete, f"{NAMESPACES}/{demo_pods.NAMESPACE}/pods/caller")
        demo_pods.serve(demo)
        demo_pods.drain(demo)

    output = capsys.readouterr().out
    assert "cluster-1: 2 ready pods\ncluster-2: 2 ready pods\n" in output
    assert "cluster-1: 4 ready pods\ncluster-2: 0 ready pods\n" in output
    assert re.search(r"^During the drain: \d+ calls, .*, 0 failed$", output, re.MULTILINE)
    assert output.endswith("Since: 10 calls, 10 from node-1, 0 failed\n")
