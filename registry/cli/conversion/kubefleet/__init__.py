"""KubeFleet."""
