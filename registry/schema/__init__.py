"""Wire models and the Kubernetes vocabulary, shared by the registry, the agent and clients.

Every module here is public: a released path or name stays importable.
"""

import sys

from registry.schema import pydantic_internals

# A module of 0.1.0 that was folded into another. Its old path still imports, in the way that `os.path` does.
first_fault = sys.modules[f"{__name__}.first_fault"] = pydantic_internals
