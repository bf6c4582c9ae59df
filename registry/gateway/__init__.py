"""The gateway: requests for a member's Kubernetes API, sent through the tunnel that its agent has dialled.

    caller --> any process --(a peer link, if another holds the tunnel)--> tunnel --> agent --> API server

`tunnels.py` holds the agents' tunnels and finds the way to each, `peers.py` joins the registry's processes, and
`proxy.py` admits, counts and audits callers' requests.
"""
