"""The distinct renderings that a placement's clusters would get of a spec, for `:preview`."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from registry.delivery.cluster_values import fill_in, values_for
from registry.delivery.records import Values
from registry.delivery.rendering import Source
from registry.delivery.revisions import overrides_for, scopes_of
from registry.fleet.records import ClusterRecord
from registry.schema.errors import Refusal, TooLarge
from registry.schema.limits import MAX_PAGE_BYTES
from registry.schema.works import Rendering

MAX_PREVIEW_RENDERINGS = 1000
MAX_PREVIEW_SECONDS = 10


class _Inputs(NamedTuple):
    """Clusters for which these are equal get the same rendering."""

    replicas: int | None
    overrides: tuple[int, ...]
    values: Values

    @property
    def lack_values(self) -> bool:
        return self.values is None or None in self.values


class Renderings:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.variables = source.variables
        self.scopes = scopes_of(source.spec)

    def preview(self, shares: Iterable[tuple[ClusterRecord, int | None]]) -> bytes:
        """A `WorkPreview` as JSON."""
        self._source.check()
        groups = self._group(shares)
        most = min(MAX_PREVIEW_RENDERINGS, MAX_PAGE_BYTES // len(self._source.spec.encode()))
        if (variants := len({(each.replicas, each.overrides) for each in groups})) > most:
            raise TooLarge(f"the clusters would get {variants} different renderings, which is too much for one preview")
        # With values, every cluster of a large fleet may differ. Those that are likely to fail must not be cut off.
        order = sorted(groups, key=lambda each: not each.lack_values) if self._source.spec.substitute else list(groups)
        # They are kept as text, and measured as they are made, since patches can make a short spec large and slow.
        clusters_of, size = defaultdict[bytes, list[str]](list), 0
        deadline = time.thread_time() + MAX_PREVIEW_SECONDS
        for inputs in order[:most]:
            if size > MAX_PAGE_BYTES or time.thread_time() > deadline:
                if self._source.spec.substitute:
                    break
                raise TooLarge(f"the clusters' {variants} renderings are too large or too slow for one preview")
            clusters = groups.pop(inputs)
            text = self._render(inputs, clusters[0]).model_dump_json(exclude={"clusters"}).encode()
            clusters_of[text] += clusters
            size += len(text)
        items = [
            orjson.Fragment(b'{"clusters":%b,%b' % (orjson.dumps(clusters), text.removeprefix(b"{")))
            for clusters, text in sorted((sorted(clusters), text) for text, clusters in clusters_of.items())
        ]
        return orjson.dumps({"items": items, "unlisted": sum(map(len, groups.values()))})

    def _group(self, shares: Iterable[tuple[ClusterRecord, int | None]]) -> dict[_Inputs, list[str]]:
        groups = defaultdict[_Inputs, list[str]](list)
        for cluster, replicas in shares:
            overrides = overrides_for(self.scopes, cluster)
            groups[_Inputs(replicas, overrides, values_for(self, overrides, cluster))].append(cluster.name)
        return groups

    def _render(self, inputs: _Inputs, cluster: str) -> Rendering:
        rendering = Rendering(clusters=[], replicas=inputs.replicas)
        try:
            manifests = [each.manifest for each in self._source.render(inputs.replicas, inputs.overrides)]
            if self._source.spec.substitute:
                fill_in(manifests, self, inputs.overrides, inputs.values, cluster)
        except Refusal as refusal:
            return rendering.replace(problem=refusal.detail)
        return rendering.replace(manifests=manifests)
