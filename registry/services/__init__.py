"""Multi-cluster services (KEP-1645): members publish exports, the registry merges them by cluster set, members import.

`agent_api/` receives the exports and serves the imports. `reconciler.py` rebuilds a service whenever one of its exports
changes, by the rules in `merging.py`. `controller.py` cleans up after clusters that leave or go silent.
"""
