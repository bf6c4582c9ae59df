"""HTTP over a bare socket, for what a well-behaved client would not send."""

import json
import socket
from contextlib import suppress


def head(line, token=None, **headers):
    fields = {"Host": "registry"} | ({"Authorization": f"Bearer {token}"} if token else {}) | headers
    lines = [f"{line} HTTP/1.1", *(f"{name.replace('_', '-')}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def connect(port, first=b""):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    connection.sendall(first)
    return connection


def rest_of(connection):
    """All that comes until the server hangs up."""
    received = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(1 << 20):
            received += more
    return received


def problem_in(reply):
    problem = json.loads(reply.rpartition(b"\r\n\r\n")[2])
    return problem["status"], problem["code"]
