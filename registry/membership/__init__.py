"""A cluster's lifecycle: joining, approval, sessions, reports, liveness and leaving."""
