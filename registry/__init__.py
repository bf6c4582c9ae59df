"""The source of truth for a fleet of Kubernetes clusters."""
