"""`place`: ask where a workload should go. Each flag is one field of the query, and replaces that field of a file."""

import re
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.files import prefix_errors, read_mapping
from registry.cli.options import ClaimSelector, Selector
from registry.cli.output import Format, Output, show
from registry.cli.placement_output import UNSATISFIED, print_answer
from registry.cli.syntax import parse_pairs, parse_toleration, split_commas
from registry.cli.workload_needs import ForFiles, read_needs
from registry.client.clients import Client
from registry.schema.base import quote
from registry.schema.errors import Invalid
from registry.schema.names import REGION_LABEL, ZONE_LABEL
from registry.schema.placement import Division, PlacementQuery
from registry.schema.selectors import parse_label_selector

_SHORT_KEYS = {"@region": REGION_LABEL, "@zone": ZONE_LABEL}
_AFFINITY = "NAMESPACE/NAME[,by=LABEL]"
_WEIGHTED = {
    "labelSelector": "WEIGHT:SELECTOR, such as 50:tier=gold",
    "claim": "WEIGHT:CLAIM, such as -50:cost",
    "score": "WEIGHT:NAMESPACE/NAME, such as -50:shop/carbon",
}


def register(app: typer.Typer) -> None:
    app.command()(place)


def _many(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{meaning} Repeatable.")


Words = list[str] | None


@connected
def place(
    client: Client,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="A query in YAML or JSON; - is stdin.")] = None,
    filename: Annotated[Path | None, typer.Option("--filename", "-f", help="The same, as in kubectl.")] = None,
    manifests: ForFiles = None,
    selector: Selector = None,
    claim_selector: ClaimSelector = None,
    cluster_sets: Annotated[Words, _many("--cluster-set", "NAME", "Only clusters of this set.")] = None,
    clusters: Annotated[Words, _many("--cluster", "NAME", "Only this cluster.")] = None,
    excluded: Annotated[Words, _many("--exclude", "NAME", "Never this cluster.")] = None,
    kubernetes_version: Annotated[str | None, typer.Option(metavar="RANGE", help="Such as '>=1.31,<1.35'.")] = None,
    apis: Annotated[Words, _many("--require-api", "GROUP/VERSION", "An API that must be served.")] = None,
    expression: Annotated[
        str | None, typer.Option(metavar="CEL", help="Such as 'cluster.labels.env != \"dev\"'.")
    ] = None,
    affinity: Annotated[Words, _many("--affinity", _AFFINITY, "Only where that placement is.")] = None,
    anti_affinity: Annotated[Words, _many("--anti-affinity", _AFFINITY, "Never where that placement is.")] = None,
    tolerations: Annotated[Words, _many("--tolerate", "KEY[=VALUE][:EFFECT]", "The key '*' is any.")] = None,
    replicas: Annotated[int | None, typer.Option(help="How many replicas to divide.")] = None,
    requests: Annotated[Words, _many("--requests", "cpu=500m,memory=1Gi", "What one replica needs.")] = None,
    node_selector: Annotated[Words, _many("--node-selector", "KEY=VALUE", "Only nodes with this label.")] = None,
    node_affinity: Annotated[Words, _many("--node-affinity", "SELECTOR", "Only nodes that match one of these.")] = None,
    node_tolerations: Annotated[Words, _many("--node-tolerate", "KEY[=VALUE][:EFFECT]", "A node's taint.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Stay within its ResourceQuotas on each member.")
    ] = None,
    overhead: Annotated[Words, _many("--overhead", "cpu=1,pods=2", "What each cluster must hold once.")] = None,
    min_replicas_per_cluster: Annotated[int | None, typer.Option(help="No share is smaller.")] = None,
    min_clusters: Annotated[int | None, typer.Option(help="Use at least this many clusters.")] = None,
    max_clusters: Annotated[int | None, typer.Option(help="Use at most this many clusters.")] = None,
    spread: Annotated[
        Words, _many("--spread", "LABEL[,FIELD=VALUE...]", "Such as '@region,minGroups=3' or '@zone,maxSkew=1'.")
    ] = None,
    preferences: Annotated[Words, _many("--prefer", "WEIGHT:SELECTOR", "Rank matches higher, or lower.")] = None,
    claims: Annotated[Words, _many("--prefer-claim", "WEIGHT:CLAIM", "Rank by a claim's number.")] = None,
    scores: Annotated[Words, _many("--prefer-score", "WEIGHT:NAMESPACE/NAME", "Rank by a published score.")] = None,
    fallbacks: Annotated[Words, _many("--fallback", "SELECTOR", "For what --selector's clusters cannot hold.")] = None,
    division: Annotated[Division | None, typer.Option(case_sensitive=False, help="How to divide replicas.")] = None,
    weights: Annotated[Words, _many("--weight", "WEIGHT:SELECTOR", "Divide by weight; first match wins.")] = None,
    current: Annotated[Words, _many("--current", "CLUSTER[=REPLICAS]", "What is already placed.")] = None,
    key: Annotated[str | None, typer.Option(help="Seeds tie-breaks; use the workload's name.")] = None,
    allow_partial: Annotated[bool, typer.Option("--allow-partial", help="Place what fits.")] = False,
    include: Annotated[Words, _many("--include", "labels|claims|endpoint", "Add this to each decision.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each cluster was or was not chosen.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Choose clusters for a workload and divide its replicas. Nothing is stored.

    Exits with 3 when the fleet cannot meet the query.
    """
    if file and filename:
        raise typer.BadParameter("give one file")
    flags = {
        "labelSelector": selector,
        "claimSelector": claim_selector,
        "clusterSets": split_commas(cluster_sets),
        "clusters": split_commas(clusters),
        "excludeClusters": split_commas(excluded),
        "kubernetesVersion": kubernetes_version,
        "requiredApis": split_commas(apis),
        "expression": expression,
        "affinity": [_affinity(word) for word in affinity or ()],
        "antiAffinity": [_affinity(word) for word in anti_affinity or ()],
        "tolerations": [parse_toleration(word) for word in split_commas(tolerations)],
        "replicas": replicas,
        "requests": parse_pairs(split_commas(requests)),
        "nodeSelector": parse_pairs(split_commas(node_selector)),
        "nodeAffinity": {"nodeSelectorTerms": list(map(_node_term, node_affinity))} if node_affinity else None,
        "nodeTolerations": [parse_toleration(word) for word in split_commas(node_tolerations)],
        "namespace": namespace,
        "overhead": parse_pairs(split_commas(overhead)),
        "minReplicasPerCluster": min_replicas_per_cluster,
        "minClusters": min_clusters,
        "maxClusters": max_clusters,
        "spread": [_spread_rule(word) for word in spread or ()],
        "prefer": [*_weighted(preferences or ()), *_weighted(claims or (), "claim"), *_weighted(scores or (), "score")],
        "fallbacks": fallbacks,
        "division": division,
        "weights": _weighted(weights or ()),
        "current": [_share(word) for word in split_commas(current)],
        "key": key,
        "allowPartial": allow_partial or None,
        "include": split_commas(include),
        "explain": explain or None,
    }
    given = {field: value for field, value in flags.items() if value not in (None, [], {})}
    if manifests:
        given = read_needs(manifests, key, with_replicas=not (file or filename)) | given
    answer = client.query_placement(_query(file or filename, given))
    show(answer, output, lambda: print_answer(answer))
    if not answer.satisfied:
        raise typer.Exit(UNSATISFIED)


def _query(file: Path | None, given: dict[str, Any]) -> PlacementQuery:
    if file is None:
        return PlacementQuery.model_validate(given)
    written = read_mapping(file)
    with prefix_errors(file), prefix_errors("with these flags") if given.keys() - {"explain"} else nullcontext():
        return PlacementQuery.model_validate(written | given, by_name=False)


def _node_term(selector: str) -> dict[str, Any]:
    try:
        requirements = parse_label_selector(selector)
    except ValueError as error:
        raise Invalid(f"--node-affinity: {error}") from None
    return {"matchExpressions": [asdict(each) | {"values": list(each.values)} for each in requirements]}


def _spread_rule(word: str) -> dict[str, Any]:
    label, *settings = split_commas([word])
    return {name: _number(value) for name, value in parse_pairs(settings).items()} | {
        "by": _SHORT_KEYS.get(label, label)
    }


def _affinity(word: str) -> dict[str, Any]:
    placement, *settings = split_commas([word])
    return {name: _SHORT_KEYS.get(value, value) for name, value in parse_pairs(settings).items()} | {
        "placement": placement
    }


def _weighted(words: Iterable[str], field: str = "labelSelector") -> list[dict[str, Any]]:
    entries = []
    for word in words:
        weight, colon, selector = word.partition(":")
        if not colon:
            raise Invalid(f"{quote(word)} is not {_WEIGHTED[field]}")
        entries.append({"weight": _number(weight), field: selector})
    return entries


def _share(word: str) -> dict[str, Any]:
    cluster, equals, replicas = word.partition("=")
    return {"cluster": cluster, "replicas": _number(replicas) if equals else None}


def _number(text: str) -> int | str:
    """Other text is passed on, for the query's own validation to accept or name."""
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else text
