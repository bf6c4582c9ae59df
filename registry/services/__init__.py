"""Multi-cluster services: members publish exports, the registry merges them within a set, and members import them."""
