"""The cluster's membership of a registry: joining and leaving, its keys, and its identity claims."""
