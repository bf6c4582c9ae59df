"""The cluster-registry command."""

import gc
import sys

# Both must come before the imports, which are most of a command's time. They make many objects and little garbage.
gc.set_threshold(200_000)
# httpx loads its own command line, with rich and pygments, if it can. It does without when the import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
