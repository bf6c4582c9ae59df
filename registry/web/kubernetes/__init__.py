"""ClusterProfile and PlacementDecision, served read-only the way kube-apiserver would serve them."""
