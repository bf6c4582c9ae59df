"""Generic column storage on NumPy arrays. It knows about rows and values, and nothing about clusters."""
