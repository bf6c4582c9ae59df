import re
from pathlib import Path

import yaml

from tests.placement.fleets import ask, cluster, shares

PAGE = (Path(__file__).parents[2] / "docs" / "placement.md").read_text()


def test_the_worked_examples_give_the_shares_shown():
    rows = re.findall(r"^\| (\w) \| (\w+) \| (\w+) \| (\d+) \|$", PAGE, re.MULTILINE)
    clusters = [cluster(name, {"region": region, "kind": kind}, free={"cpu": cpu}) for name, region, kind, cpu in rows]
    examples = re.findall(r"^\| `(\{replicas.*\})` \| (.*?) \|", PAGE, re.MULTILINE)
    assert len(examples) == 8
    for query, shown in examples:
        answer = ask(clusters, requests={"cpu": "1"}, **yaml.safe_load(query))
        assert ", ".join(f"{name} {share}" for name, share in shares(answer).items()) == shown
