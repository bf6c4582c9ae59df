"""The way to PostgreSQL: its distance, its password and its certificate."""

import asyncio
import shutil
import time
from contextlib import closing

import psycopg
import pytest
from structlog.testing import capture_logs

from registry.identity.certificates import create_ca, issue_server_certificate
from registry.schema import jose
from registry.server.data_dir import connect
from registry.server.settings import Storage
from registry.store.database import DatabaseUnavailable
from testbed.postgres import Postgres
from testbed.processes import wait_until


@pytest.fixture(scope="module")
def secured():
    """A server that takes the user `registry` only over TLS and with a password, and its CA."""
    ca_key, key, now = jose.generate_key(), jose.generate_key(), time.time()
    ca = create_ca(ca_key.raw_value, "database", now, now + 3600)
    certificate = issue_server_certificate(ca, ca_key.raw_value, key.public_key, ["127.0.0.1"], now, now + 3600)
    server = Postgres()
    data = server.directory / "data"
    for name, content in (("server.crt", certificate.encode()), ("server.key", key.as_pem(private=True))):
        (data / name).write_bytes(content)
        (data / name).chmod(0o600)
        shutil.chown(data / name, data.stat().st_uid)
    (data / "pg_hba.conf").write_text("host all postgres all trust\nhostssl all registry all scram-sha-256\n")
    server.command.append("--ssl=on")
    with server:
        administer(server, "CREATE USER registry")
        yield server, ca


def administer(server, statement):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(statement)


def reach(database):
    """On a new connection."""
    database.engine.dispose()
    return asyncio.run(database.read(database.time))


def test_the_documented_url_verifies_the_server_and_follows_a_new_password(secured, tmp_path, monkeypatch):
    server, ca = secured
    ca_file, url_file = tmp_path / "ca.pem", tmp_path / "database-url.txt"
    ca_file.write_text(ca)
    monkeypatch.setenv("HOME", str(tmp_path))

    def write_url(password, parameters="", host="127.0.0.1"):
        address = f"{host}:{server.port}/postgres"
        url_file.write_text(f"postgresql://registry:{password}@{address}?sslmode=verify-full{parameters}\n")

    administer(server, "ALTER USER registry PASSWORD 'first'")
    write_url("first")
    with closing(connect(Storage(data_dir=tmp_path, database_url_file=url_file))) as database:

        def refusal():
            with pytest.raises(DatabaseUnavailable) as failure:
                reach(database)
            return failure.value.cause

        assert "certificate verify failed" in refusal()
        write_url("first", f"&sslrootcert={ca_file}")
        assert reach(database)
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))  # The system trusts that CA from here on.
        write_url("first", host="localhost")
        assert "does not match host name" in refusal()
        write_url("first")
        assert reach(database)

        administer(server, "ALTER USER registry PASSWORD 'second'")
        assert "password authentication failed" in refusal()
        write_url("second")
        assert reach(database)
        url_file.write_text("")  # As while it is being rewritten.
        assert reach(database)


def test_a_replica_far_from_its_database_leads_and_warns(postgres, proxy, serve):
    # A flush takes twice as long as a row lasts on this lease.
    api = serve(database_url=proxy.through(postgres.create_database()), lease_seconds=1)
    leadership = api.core.leadership
    try:
        with capture_logs() as logs:
            proxy.delay = 0.06
            wait_until(lambda: any("slow to answer" in entry["event"] for entry in logs), "the warning")
        api.on_loop(api.core.heartbeats.flush)
        api.clock.advance(2)  # Two flushes' time.
        assert leadership.leading
        assert api.core.metrics.get_sample_value("cluster_registry_database_round_trip_seconds") > 0.1
    finally:
        proxy.delay = 0
