"""The agent that runs in each member cluster. It joins the registry, reports on the cluster, and runs the features.

Where to start reading:

    main.py, settings.py   the command line
    agent.py               the lifecycle: leader election, registration, then a `LeaderSession`
    leader.py              the wiring: it builds and starts everything that the leader runs
    work/, services/       the optional features; `run` in each `__init__.py` wires its controllers
    membership/, observe/  joining, keys and identity claims; reading the cluster's state
    kube/                  the Kubernetes client, informer and leader election

The agent uses threads, not asyncio. `workers.py` starts, retries and stops all of them.
"""
