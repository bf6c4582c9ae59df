"""Links between the registry's processes, for a caller who reaches another process than the agent did.

Workers share the public port, and a load balancer hides replicas, so a process that holds a tunnel listens on a port
of its own. A link is HTTP/2 over mutual TLS. A process that has never held a tunnel listens on none.
"""

import asyncio
import base64
import errno
import secrets
import socket
import ssl
import tempfile
from collections.abc import Coroutine
from contextlib import closing
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from registry.client.tunnel.byte_streams import READ_BYTES
from registry.client.tunnel.multiplexer import Handler, Multiplexer
from registry.fleet.clock import Clock
from registry.gateway.records import Peer
from registry.identity.certificates import create_ca
from registry.identity.sealing import Sealer
from registry.schema.errors import Unavailable

MAX_STREAMS_PER_PROCESS = 4096
_PORTS_TO_TRY = 256  # As many as there can be workers.
_DIAL_SECONDS = 2
_REDIAL_SECONDS = 0.5
_CERTIFICATE_SECONDS = 10 * 366 * 86400
_SEALING_CONTEXT = "gateway peer"


class _Socket:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self) -> bytes:
        return await self._reader.read(READ_BYTES)

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionError("the link was closed")
        self._writer.write(data)
        await self._writer.drain()

    async def carry(self, multiplexer: Multiplexer) -> None:
        try:
            await multiplexer.run(self)
        finally:
            self._writer.transport.abort()


class Peers:
    def __init__(self, listen: tuple[str, int], sealer: Sealer, clock: Clock, relay: Handler) -> None:
        self._listen = listen
        self._sealer = sealer
        self._clock = clock
        self._relay = relay
        self._own: Peer | None = None
        self._sealed_with = ""
        self._listening: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._links: dict[str, asyncio.Future[Multiplexer | None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def is_own(self, peer: Peer) -> bool:
        """Not after a rotation of the sealing key, since whoever had the old one may know the identity."""
        return peer == self._own and self._sealed_with == self._sealer.key.check

    async def own(self) -> Peer:
        """This process, which listens from the first call on."""
        async with self._starting:
            if not (self._own and self.is_own(self._own)):
                self._own = await self._start_listening()
            return self._own

    async def link_to(self, peer: Peer) -> Multiplexer | None:
        """None if that process cannot be reached. Callers share one link, and one attempt to make it."""
        if peer.sealed_identity not in self._links:
            self._links[peer.sealed_identity] = asyncio.get_running_loop().create_future()
            self._spawn(self._keep_link(peer))
        return await asyncio.shield(self._links[peer.sealed_identity])

    async def _keep_link(self, peer: Peer) -> None:
        link = self._links[peer.sealed_identity]
        try:
            tls = _tls(self._sealer.unseal(base64.b64decode(peer.sealed_identity), _SEALING_CONTEXT), server=False)
            async with asyncio.timeout(_DIAL_SECONDS):
                connection = _Socket(*await asyncio.open_connection(peer.host, peer.port, ssl=tls))
            link.set_result(multiplexer := Multiplexer(MAX_STREAMS_PER_PROCESS))
            await connection.carry(multiplexer)
        except OSError:
            if not link.done():
                link.set_result(None)
            await asyncio.sleep(_REDIAL_SECONDS)  # Or each of a dead process's callers would keep dialling it.
        finally:
            del self._links[peer.sealed_identity]
            if not link.done():
                link.set_result(None)

    async def _start_listening(self) -> Peer:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        key, now = ec.generate_private_key(ec.SECP256R1()), self._clock.earliest()
        identity = create_ca(key, secrets.token_hex(4), now, now + _CERTIFICATE_SECONDS).encode() + _pem(key)
        accepted: set[Multiplexer] = set()

        async def carry(connection: _Socket) -> None:
            accepted.add(multiplexer := Multiplexer(MAX_STREAMS_PER_PROCESS, self._relay))
            await connection.carry(multiplexer)
            accepted.remove(multiplexer)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._spawn(carry(_Socket(reader, writer)))

        async def listen() -> None:
            try:
                with closing(server):
                    await asyncio.Future()
            finally:
                for multiplexer in accepted:
                    multiplexer.close()

        listener = await asyncio.to_thread(_bind, *self._listen)
        host, port = listener.getsockname()[:2]
        tls = _tls(identity, server=True)
        server = await asyncio.start_server(accept, sock=listener, ssl=tls, ssl_handshake_timeout=_DIAL_SECONDS)
        self._listening, self._sealed_with = self._spawn(listen()), self._sealer.key.check
        sealed = base64.b64encode(self._sealer.seal(identity, _SEALING_CONTEXT)).decode()
        return Peer(host=host, port=port, sealed_identity=sealed)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _bind(host: str, first_port: int) -> socket.socket:
    """On the first free port from `first_port` on, since every worker of a machine has the same settings."""
    try:
        family, *_, address = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
        for port in range(first_port, min(first_port + _PORTS_TO_TRY, 2**16)):
            try:
                return socket.create_server((address[0], port), family=family)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        cause = "no port is free"
    except OSError as error:
        cause = str(error)
    raise Unavailable(f"the registry cannot listen for its other processes on {host} ({cause}); set --peer-listen")


def _pem(key: ec.EllipticCurvePrivateKey, password: bytes | None = None) -> bytes:
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


def _tls(identity: bytes, *, server: bool) -> ssl.SSLContext:
    """Presents this certificate, and accepts no other."""
    certificate = identity[: identity.index(b"-----BEGIN PRIVATE KEY")]
    key, password = serialization.load_pem_private_key(identity, None), secrets.token_hex(32).encode()
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version, tls.check_hostname, tls.verify_mode = ssl.TLSVersion.TLSv1_3, False, ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=certificate.decode())
    with tempfile.NamedTemporaryFile(buffering=0) as pair:  # `ssl` reads only files. The password is never stored.
        pair.write(certificate + _pem(key, password))
        tls.load_cert_chain(pair.name, password=password)
    return tls
