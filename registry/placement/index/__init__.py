"""The fleet stored as NumPy columns, one row for each cluster."""
