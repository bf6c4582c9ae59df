"""The lab: Kubernetes clusters that run real pods, with no container engine, and the product installed on them."""
