"""Structured logs: one JSON object a line on stderr, uvicorn's included."""

import logging

import structlog


def configure_logging() -> None:
    stamps: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        processors=[*stamps, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    renderers: list[structlog.typing.Processor] = [
        formatter.remove_processors_meta,
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    handler.setFormatter(formatter(foreign_pre_chain=stamps, processors=renderers))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("registry").setLevel(logging.INFO)
