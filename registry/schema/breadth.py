"""The path that these names had in 0.1.0."""

from registry.schema.documents import SMALL_BYTES as SMALL_BYTES
from registry.schema.documents import check_breadth as check_breadth
