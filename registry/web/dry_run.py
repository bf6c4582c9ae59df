"""What the routes that take `?dryRun=true` share."""

from typing import Annotated

from fastapi import Query

from registry.schema.base import Input


class WriteOptions(Input):
    dry_run: bool = False
    """Store nothing, and answer 200 with a `Preview` of what would follow."""


Options = Annotated[WriteOptions, Query()]
