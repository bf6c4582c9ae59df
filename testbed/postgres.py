"""A real PostgreSQL server on loopback, with its data in a scratch directory."""

import itertools
import os
import shutil
import signal
import stat

import psycopg

from testbed.leftovers import remove_scratch, scratch_directory
from testbed.ports import free_port
from testbed.processes import Argument, Process
from testbed.tools import binary

UNPRIVILEGED_USER = "nobody"


class Postgres(Process):
    """`durable` turns fsync on, for benchmarks; without it the data still survives a killed server.

    A standby starts as a copy of its primary, and then falls behind: it receives nothing more.
    """

    def __init__(self, *, durable: bool = False, standby_of: "Postgres | None" = None, port: int | None = None) -> None:
        self.directory = scratch_directory("postgres")
        self.port = port or free_port()
        self._numbers = itertools.count(1)

        # PostgreSQL refuses to run as root, and another user may be unable to reach root's copy of it.
        user = UNPRIVILEGED_USER if os.geteuid() == 0 else None
        server = binary("postgres")
        if user:
            shutil.chown(self.directory, user)
            if not all(parent.stat().st_mode & stat.S_IXOTH for parent in server.parents):
                server = binary("postgres", root=self.directory / "tools")

        data = f"--pgdata={self.directory / 'data'}"
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        if standby_of:
            options = [f"--dbname={standby_of.url()}", "--checkpoint=fast", "--no-sync"]
        program = server.with_name("pg_basebackup" if standby_of else "initdb")
        initdb = Process([program, data, *options], self.directory / "initdb.log", user=user)
        with initdb:
            if initdb.wait():
                raise ChildProcessError(initdb.tail())
        if standby_of:
            (self.directory / "data/standby.signal").touch()
        command: list[Argument] = [
            server,
            f"-D{self.directory / 'data'}",
            f"--port={self.port}",
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--max_connections=200",
            f"--fsync={durable}",
        ]
        super().__init__(command, self.directory / "postgres.log", user=user)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"registry_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def promote(self) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute("SELECT pg_promote()")

    def ready(self) -> bool:
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """A fast shutdown, which does not wait for clients to leave."""
        super().stop(how)

    def crash(self) -> None:
        """End every backend with no checkpoint, so that the next start has to recover."""
        self.stop(signal.SIGQUIT)

    def close(self) -> None:
        self.crash()
        remove_scratch(self.directory)
