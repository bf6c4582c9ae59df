"""Job pools, part of the feature `work`. Start with `controller.py`."""
