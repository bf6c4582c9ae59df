"""Multi-cluster services (KEP-1645). Each stage has a thread, reads the stage before it, and wakes the next.

    cluster -> Exporter -> Publisher -> registry -> Follower -> Importer -> ZoneKeeper

The importer takes this cluster's own endpoints straight from the exporter, so they stay fresh with no registry.
"""

from collections.abc import Callable
from importlib.resources import files
from threading import Event

from claims_agent.features import FeatureContext, FeatureFailed
from claims_agent.services.departure import clean_up
from claims_agent.services.export_status import ExportStatus
from claims_agent.services.exporter import Exporter
from claims_agent.services.follower import Follower
from claims_agent.services.importer import Importer
from claims_agent.services.publisher import Publisher
from claims_agent.services.zone_keeper import ZoneKeeper

__all__ = ["clean_up", "run"]


def run(context: FeatureContext) -> None:
    for plural in ("serviceexports", "serviceimports"):
        if not context.ensure_crd(files(__name__) / "crds" / f"{plural}.yaml"):
            raise FeatureFailed(f"the CRD {plural}.multicluster.x-k8s.io is missing, and the agent may not create it")
    publish, report, apply, write_zone = Event(), Event(), Event(), Event()
    exporter = Exporter(context, _waking(publish, apply))
    publisher = Publisher(context, exporter, publish, report.set)
    follower = Follower(context, _waking(report, apply), on_fresh_start=publisher.doubt)
    importer = Importer(context, follower, exporter, apply, write_zone.set)
    status = ExportStatus(context, exporter, publisher, follower, report)
    for stage in (exporter, publisher, follower, importer, status, ZoneKeeper(context, importer, write_zone)):
        stage.start()
    context.workers.wait()


def _waking(*events: Event) -> Callable[[], None]:
    def wake() -> None:
        for event in events:
            event.set()

    return wake
