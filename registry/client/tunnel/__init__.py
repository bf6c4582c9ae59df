"""The gateway's tunnel, for both of its ends: HTTP/2 inside one WebSocket.

The WebSocket gets the connection through proxies and load balancers. HTTP/2 lets many requests share it, each with
its own flow control, so that a slow reader holds up no other.
"""
