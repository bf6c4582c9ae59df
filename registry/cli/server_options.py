"""Flags of the commands that work on a registry's own data."""

from pathlib import Path
from typing import Annotated, Any

import typer


def server_option(flag: str, meaning: str) -> Any:
    return typer.Option(f"--{flag}", envvar=f"CLUSTER_REGISTRY_{flag.upper().replace('-', '_')}", help=meaning)


DataDir = Annotated[Path, server_option("data-dir", "Holds admin.token, ca.crt and, by default, the database and key.")]
DatabaseUrl = Annotated[
    str | None, server_option("database-url", "postgresql://... Default: SQLite in the data directory.")
]
DatabaseUrlFile = Annotated[
    Path | None, server_option("database-url-file", "The same from a file, if it has a password.")
]
SealingKeyFile = Annotated[
    Path | None, server_option("sealing-key-file", "Seals secrets in the database. Default: DIR/sealing.key.")
]


def given(context: typer.Context) -> dict[str, Any]:
    """The flags that were set, by name, for a settings model to validate and complete."""
    return {
        "--" + name.replace("_", "-"): value for name, value in context.params.items() if value not in (None, (), [])
    }
