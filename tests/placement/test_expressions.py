"""CEL: what it means, what it may cost, and when it is evaluated."""

import subprocess
import sys
from dataclasses import replace

import pytest

from registry.placement.expressions import results
from registry.placement.expressions.program import Program
from registry.placement.index.overlay import FleetOverlay
from registry.schema.errors import Invalid
from tests.placement.fleets import ask, cluster, fleet_of, shares

CLUSTERS = [
    cluster("edge-1", {"env": "prod"}, claims={"cost.example.com": "0.2"}, kubernetes_version="v1.33.1"),
    cluster("core-2", {"env": "dev", "gpu-a": "yes"}, claims={"cost.example.com": "free"}),
    cluster("bare"),
]
TEN = "[0,1,2,3,4,5,6,7,8,9]"


def causes(answer):
    return {verdict.cluster: verdict.message for verdict in answer.explanation if not verdict.selected}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("cluster.labels.env == 'prod' || cluster.name == 'bare'", {"edge-1", "bare"}),
        ("!has(cluster.labels.env)", {"bare"}),
        ("'cost.example.com' in cluster.claims", {"edge-1", "core-2"}),
        ("cluster.labels.exists(k, k.matches('^gpu-.*') && cluster.labels[k] == 'yes')", {"core-2"}),
        ("has(cluster.labels.env) && size(cluster.labels) == 2", {"core-2"}),
        ("cluster.labels[true ? 'env' : 'x'] in ['dev']", {"core-2"}),
        ("cluster.kubernetesVersion == ''", {"core-2", "bare"}),
        ("cluster.labels.filter(k, k != 'env').map(k, k + '!') == ['gpu-a!']", {"core-2"}),
        ("dyn(cluster.name)", set()),
    ],
)
def test_an_expression_admits_the_clusters_of_which_it_is_true(expression, expected):
    assert set(shares(ask(CLUSTERS, expression=expression))) == expected


def test_a_failure_rejects_that_cluster_with_its_cause():
    answer = ask(CLUSTERS, expression="double(cluster.claims['cost.example.com']) < 0.25", explain=True)
    assert (set(shares(answer)), answer.rejected) == ({"edge-1"}, {"ExpressionMismatch": 2})
    assert "cannot convert string to double" in causes(answer)["core-2"]
    assert 'Key not found in map : "cost.example.com"' in causes(answer)["bare"]
    many = ask([cluster(f"c{n}") for n in range(40)], expression="cluster.labels[cluster.name] == ''", explain=True)
    assert [name for name, cause in causes(many).items() if f'"{name}"' not in cause] == []


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("true &&\n  == 1", "line 2, column 3: Syntax error"),
        ("cluster.lables.env == 'a'", "line 1, column .*undeclared reference.*cluster.labels"),
        ("cluster.claims.cost < 3", "line 1, column 21: .*no matching overload"),
        ("cluster.name", "must be true or false"),
        ("(" * 200 + "true" + ")" * 200, "recursion limit"),
        ("cluster.labels.all(a, cluster.labels.all(b, cluster.labels.all(c, true)))", "the limit is 5,000"),
        (f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, a + b + c >= 0)))", "the limit is"),
        ("[cluster.name]" + ".map(a, a + a + a + a)" * 9 + " == []", "the limit is"),
        ("[[1]]" + ".map(a, [a, a, a, a])" * 9 + " == []", "the limit is"),
        (f"[{TEN}]" + ".map(a, a + a + a)" * 5 + ".all(a, a.all(b, true))", "the limit is"),
        ("cluster.name.matches('(.{30}){30}')", "the limit is|too large"),
        (r"cluster.name.matches(r'\pL{0}')", "must be ASCII"),
        ("cluster.name.matches('(')", "not valid: missing \\)"),
        ("matches('a', cluster.name)", "string literal"),
        ("timestamp(0).getHours(cluster.name) == 0", "time zone"),
        ("google.protobuf.BoolValue{value: true}", "messages cannot be used"),
    ],
)
def test_a_bad_or_costly_expression_is_refused_even_with_no_clusters(expression, cause):
    with pytest.raises(Invalid, match=f"^expression: .*({cause})"):
        ask([], expression=expression)


def test_a_cluster_too_large_for_an_expression_is_rejected_only_if_that_part_is_read():
    large = cluster("large", claims={"note": "x" * 100_000, "tier": "x"})
    fleet = [large, cluster("small", claims={"note": "x", "tier": "x"})]
    answer = ask(fleet, expression="cluster.claims.note.matches('x+')", explain=True)
    assert set(shares(answer)) == {"small"}
    assert "too large for the expression" in causes(answer)["large"]
    assert set(shares(ask(fleet, expression="cluster.claims.tier.matches('x+')"))) == {"large", "small"}


@pytest.fixture
def evaluated(monkeypatch):
    """The inputs of every evaluation."""
    seen, evaluate = [], Program.rejection
    monkeypatch.setattr(Program, "rejection", lambda self, inputs: seen.append(inputs) or evaluate(self, inputs))
    return seen


def test_a_result_is_kept_until_its_cluster_changes(evaluated):
    fleet, expression = fleet_of(CLUSTERS), "cluster.name != '' && cluster.labels.env == 'prod'"

    def chosen(reader):
        evaluated.clear()
        answer = ask(reader, expression=expression, explain=True)
        return set(shares(answer)), len(evaluated)

    assert chosen(fleet) == ({"edge-1"}, 3)
    fleet.put(replace(fleet["bare"], available={"cpu": 1}))
    fleet.set_reserved("edge-1", {"cpu": 1})
    assert chosen(fleet) == ({"edge-1"}, 0)
    fleet.put(cluster("bare", {"env": "prod"}))
    assert chosen(fleet) == ({"edge-1", "bare"}, 1)
    fleet.remove("edge-1")
    fleet.put(cluster("in-its-row"))
    fleet.put(cluster("new", {"env": "prod"}))
    assert chosen(fleet) == ({"new", "bare"}, 2)

    overlay = FleetOverlay(fleet)
    overlay.edit("core-2", lambda info: replace(info, labels={"env": "prod"}))
    overlay.edit("bare", lambda info: replace(info, labels={}))
    assert chosen(overlay) == ({"new", "core-2"}, 2)
    assert "not found" in causes(ask(overlay, expression=expression, explain=True))["bare"]
    assert chosen(fleet) == ({"new", "bare"}, 0)


def test_equal_inputs_are_evaluated_once_and_few_expressions_are_kept(evaluated, monkeypatch):
    monkeypatch.setattr(results, "MAX_EXPRESSIONS_KEPT", 2)
    fleet = fleet_of(cluster(f"c{n}", {"env": "prod", "n": str(n)}) for n in range(9))
    counts = []
    for value in "abacab":
        ask(fleet, expression=f"cluster.labels.env != '{value}'")
        counts.append(len(evaluated))
    assert counts == [1, 2, 2, 3, 3, 4]


def test_the_libraries_are_loaded_only_by_the_first_expression():
    code = "import sys, registry.placement.engine; print({'cel_expr_python', 're2'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
