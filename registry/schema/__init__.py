"""Wire models and the Kubernetes vocabulary, shared by the registry, the agent and clients.

Every module here is public: a released path or name stays importable.
"""

import sys

from registry.schema import documents, pydantic_internals

# Modules of 0.1.0 that were folded into others. Their old paths still import, in the way that `os.path` does.
breadth = sys.modules[f"{__name__}.breadth"] = documents
first_fault = sys.modules[f"{__name__}.first_fault"] = pydantic_internals
