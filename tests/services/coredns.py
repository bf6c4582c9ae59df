"""A real CoreDNS that serves a zone file, and enough of a DNS client to ask it."""

import socket
import struct
from contextlib import suppress
from ipaddress import ip_address

from testbed.ports import free_port
from testbed.processes import Process
from testbed.tools import binary

TYPES = {"A": 1, "TXT": 16, "AAAA": 28, "SRV": 33}
NXDOMAIN = "NXDOMAIN"


class CoreDns(Process):
    def __init__(self, directory, zone):
        self.port = free_port()
        self._file = directory / "db.clusterset.local"
        self.load(zone)
        corefile = directory / "Corefile"
        corefile.write_text(
            f"clusterset.local:{self.port} {{\nbind 127.0.0.1\nfile {self._file} {{\nreload 100ms\n}}\n}}"
        )
        super().__init__([binary("coredns"), "-conf", corefile], directory / "coredns.log")

    def load(self, zone):
        """All at once, as the kubelet updates a mounted ConfigMap."""
        draft = self._file.with_suffix(".new")
        draft.write_text(zone)
        draft.replace(self._file)

    def ready(self):
        with suppress(OSError):
            return self.ask("dns-version", "TXT") == {"1.0.0"}
        return False

    def ask(self, name, type_="A"):
        """The answers for a name under clusterset.local, or NXDOMAIN."""
        labels = b"".join(bytes([len(each)]) + each.encode() for each in f"{name}.clusterset.local.".split("."))
        query = struct.pack("!6H", 1, 0, 1, 0, 0, 0) + labels + struct.pack("!2H", TYPES[type_], 1)
        with socket.create_connection(("127.0.0.1", self.port), timeout=10) as link, link.makefile("rb") as stream:
            link.sendall(struct.pack("!H", len(query)) + query)
            reply = stream.read(int.from_bytes(stream.read(2)))
        code, offset, answers = reply[3] & 0xF, len(query), set()
        assert code in (0, 3), f"response code {code}"
        for _ in range(int.from_bytes(reply[6:8])):
            start = _read_name(reply, offset)[1] + 10
            offset = start + int.from_bytes(reply[start - 2 : start])
            if type_ == "SRV":
                answers.add((int.from_bytes(reply[start + 4 : start + 6]), _read_name(reply, start + 6)[0]))
            else:
                answers.add(
                    reply[start + 1 : offset].decode() if type_ == "TXT" else str(ip_address(reply[start:offset]))
                )
        return NXDOMAIN if code else answers


def _read_name(message, offset):
    """A name, and where it ends."""
    length = message[offset]
    if length >= 0xC0:
        return _read_name(message, int.from_bytes(message[offset : offset + 2]) & 0x3FFF)[0], offset + 2
    if not length:
        return "", offset + 1
    rest, end = _read_name(message, offset + 1 + length)
    return f"{message[offset + 1 : offset + 1 + length].decode()}.{rest}", end
