import re
import signal
import sys
from pathlib import Path

import psutil

from testbed.http import connect
from testbed.processes import Process, checkout_env


def test_the_demo_moves_a_workload_off_a_tainted_cluster_and_cleans_up(tmp_path):
    command = [sys.executable, "-m", "testbed.demo", "--keep"]
    with Process(command, tmp_path / "demo.log", env=checkout_env()) as demo:
        demo.wait_until(lambda: "Press Ctrl-C" in demo.output(), "the demo to reach its end", timeout=220)
        output = demo.output()
        [docs], [token] = re.findall(r"Docs: +(\S+)", output), re.findall(r"Token: +(\S+)", output)
        data_dir = Path(re.search(r"--data-dir=(\S+)", output)[1])
        with connect(docs.removesuffix("/docs"), data_dir / "ca.crt", token) as http:
            assert http.get("/docs").status_code == 200
            fleet = http.get("/v1/clusters").json()["items"]
        servers = [child for child in psutil.Process(demo.pid).children() if "reaper" not in child.cmdline()[-1]]

        demo.send_signal(signal.SIGINT)

        assert demo.wait() == 0
    assert {cluster["name"]: cluster["labels"]["topology.kubernetes.io/region"] for cluster in fleet} == {
        "chicago-1": "chicago",
        "geneva-1": "geneva",
        "tokyo-1": "tokyo",
    }
    assert re.findall(r"^(\S+) +6$", output, re.MULTILINE)[:2] == ["geneva-1", "chicago-1"]
    assert re.search(r"^geneva-1 .*UntoleratedTaint", output, re.MULTILINE)
    assert re.search(r"^tokyo-1: Deployment storefront, \d x mirror\.example\.jp/", output, re.MULTILINE)
    assert len(servers) >= 8  # The registry, etcd, three API servers and three agents.
    assert [server for server in servers if server.is_running()] == []
    assert not data_dir.exists()
