"""Standing placements: stored queries whose decisions are kept true as the fleet changes.

`placements.py` serves the API. `controller.py` decides when to reconcile one, and `reconciler.py` what it becomes.
"""
