"""The feature `services`: multi-cluster services (KEP-1645).

Each stage has a thread, reads the output of the stage before it, and wakes the next:

    cluster -> ExportController -> Publisher -> registry -> ImportCache -> ImportController -> DnsZoneController

`ExportStatusController` writes the result to each ServiceExport. The import controller takes this cluster's own
endpoints directly from the export controller, so they stay fresh while the registry is unavailable.
"""

from collections.abc import Callable
from importlib.resources import files
from threading import Event

from claims_agent.feature_context import FeatureContext, FeatureFailed
from claims_agent.services.cleanup import clean_up
from claims_agent.services.dns_controller import DnsZoneController
from claims_agent.services.export_controller import ExportController
from claims_agent.services.export_status import ExportStatusController
from claims_agent.services.import_cache import ImportCache
from claims_agent.services.import_controller import ImportController
from claims_agent.services.publisher import Publisher

__all__ = ["clean_up", "run"]


def run(context: FeatureContext) -> None:
    for plural in ("serviceexports", "serviceimports"):
        if not context.ensure_crd(files(__name__) / "crds" / f"{plural}.yaml"):
            raise FeatureFailed(f"the CRD {plural}.multicluster.x-k8s.io is missing, and the agent may not create it")
    publish, report, apply, write_zone = Event(), Event(), Event(), Event()
    export_controller = ExportController(context, _wake_all(publish, apply))
    publisher = Publisher(context, export_controller, publish, report.set)
    import_cache = ImportCache(context, _wake_all(report, apply), on_relist=publisher.resync)
    import_controller = ImportController(context, import_cache, export_controller, apply, write_zone.set)
    status = ExportStatusController(context, export_controller, publisher, import_cache, report)
    for stage in (
        export_controller,
        publisher,
        import_cache,
        import_controller,
        status,
        DnsZoneController(context, import_controller, write_zone),
    ):
        stage.start()
    context.workers.wait()


def _wake_all(*events: Event) -> Callable[[], None]:
    def wake() -> None:
        for event in events:
            event.set()

    return wake
