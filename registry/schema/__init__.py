"""Wire models and the Kubernetes vocabulary, shared by the registry, the agent and clients."""
