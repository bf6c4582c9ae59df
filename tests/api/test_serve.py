"""`cluster-registry serve` as a process: its files, its TLS, and its refusals to start."""

import ssl

import httpx
import pytest

from registry.cli.main import run as command
from registry.identity import certificates
from registry.schema import jose
from registry.schema.trust import JoinTokenText, TrustBundle
from testbed.ports import free_port
from testbed.registry import RegistryProcess


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with RegistryProcess(tmp_path_factory.mktemp("serve"), flags=["--workers=2"]) as process:
        yield process


def presented(registry):
    return ssl.get_server_certificate(("127.0.0.1", registry.port))


def test_secrets_in_the_data_directory_are_private(registry):
    names = ("admin.token", "sealing.key", "registry.db")
    assert [(registry.data_dir / name).stat().st_mode & 0o777 for name in names] == [0o600] * 3


def test_the_ca_is_replaced_in_the_running_listener(registry):
    old = ssl.create_default_context(cafile=registry.ca_file)
    old.verify_flags |= ssl.VERIFY_X509_STRICT
    assert httpx.get(f"{registry.url}/healthz", verify=old).status_code == 200
    before = registry.ca_file.read_text()
    registry.http.post("/v1/keys:rotate", json={"purpose": "ca", "immediately": True})
    registry.wait_until(
        lambda: registry.ca_file.read_text() != before and all(registry.ready() for _ in range(20)), "the new CA"
    )
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        httpx.get(f"{registry.url}/healthz", verify=old)


def test_a_lost_admin_token_is_replaced_from_the_data_directory(registry):
    old = registry.admin_token
    assert command(["reset-admin-token", f"--data-dir={registry.data_dir}"]) == 0
    registry.wait_until(lambda: registry.client(old).get("/v1/whoami").status_code == 401, "the old token to end")
    assert registry.client(registry.admin_token).get("/v1/whoami").json()["role"] == "admin"
    assert old not in registry.output()


def test_it_refuses_to_start_with_one_line_that_names_the_cause(registry, tmp_path, capsys):
    (tmp_path / "wrong.key").write_text("x" * 40)
    sealed = f"--data-dir={registry.data_dir}"
    for flags, cause in [
        ([f"--listen=127.0.0.1:{registry.port}"], "cannot listen on"),
        (["--listen=nonsense"], "--listen: 'nonsense' is not HOST:PORT"),
        ([sealed, f"--sealing-key-file={tmp_path}/absent.key"], "its sealing key is not at"),
        ([sealed, f"--sealing-key-file={tmp_path}/wrong.key"], "is not the key that this database was sealed with"),
    ]:
        status = command(["serve", f"--data-dir={tmp_path}/data", f"--listen=127.0.0.1:{free_port()}", *flags])
        said = capsys.readouterr().err
        assert (status, said.count("\n"), cause in said) == (1, 1, True), said


def test_a_users_own_certificate_is_served_vouched_for_and_renewed(tmp_path):
    ca_key = jose.generate_key().raw_value
    now = int(tmp_path.stat().st_mtime)
    ca = certificates.create_ca(ca_key, "outside", now, now + 9000)
    (tmp_path / "ca.pem").write_text(ca)

    def renew():
        key = jose.generate_key()
        issued = certificates.issue_server_certificate(ca, ca_key, key.public_key, ["127.0.0.1"], now, now + 9000)
        (tmp_path / "tls.key").write_bytes(key.as_pem(private=True))
        (tmp_path / "tls.crt").write_text(issued)
        return issued

    first = renew()
    flags = [f"--tls-cert-file={tmp_path}/tls.crt", f"--tls-key-file={tmp_path}/tls.key"]
    with RegistryProcess(tmp_path, flags=[*flags, f"--trust-ca-file={tmp_path}/ca.pem"]) as registry:
        assert presented(registry) == first
        bundle = TrustBundle.model_validate(registry.http.get("/v1/trust-bundle").json())
        trust, _ = bundle.verify(JoinTokenText.parse(registry.join_token()).pin)
        assert (ca in trust.certificates, trust.system_roots) == (True, False)
        second = renew()
        registry.wait_until(lambda: presented(registry) == second, "the renewed certificate")
