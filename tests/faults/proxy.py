"""A loopback proxy in front of PostgreSQL that fails as networks do."""

import socket
import threading
import time
from contextlib import suppress

from testbed.ports import free_port


class FaultyProxy:
    def __init__(self, postgres):
        self._target = postgres.port
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self._sockets = []
        self._era = 0
        self._stall_marker = self._commit_marker = None
        self.stalled = False
        self.delay = 0
        """Seconds for which each packet is held, in each direction."""
        threading.Thread(target=self._accept, daemon=True).start()

    def through(self, database_url):
        return database_url.replace(f":{self._target}/", f":{self._listener.getsockname()[1]}/")

    def stall_after(self, marker):
        """Pass on the packet that holds these bytes. From then on take every packet, pass none on, close nothing."""
        self._stall_marker = marker

    def heal(self):
        """New connections work. Those from before stay open and dead."""
        self._era += 1
        self.stalled = False

    def lose_commit_reply(self, marker):
        """Let the transaction that sends these bytes commit, and hang up before the client hears of it."""
        self._commit_marker = marker

    def close(self):
        for each in (self._listener, *self._sockets):
            _hang_up(each)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._target))
                except ConnectionRefusedError:
                    client.close()
                    continue
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(*ends, self._era), daemon=True).start()

    def _pump(self, source, sink, era):
        marked = False
        with suppress(OSError):
            while packet := source.recv(1 << 16):
                if self.stalled or era != self._era:
                    continue
                if self._stall_marker and self._stall_marker in packet:
                    self._stall_marker, self.stalled = None, True
                if self._commit_marker and self._commit_marker in packet:
                    self._commit_marker, marked = None, True
                if marked and b"COMMIT" in packet:
                    _hang_up(source)
                time.sleep(self.delay)
                sink.sendall(packet)
        if not self.stalled and era == self._era:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
