"""How many replicas fit on each cluster."""
