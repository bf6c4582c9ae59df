"""A thin, raw-JSON layer over the official Kubernetes client."""
