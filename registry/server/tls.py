"""The certificate that this process presents. It is replaced in the running listener; connections stay up."""

import secrets
import ssl
import tempfile
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from registry.fleet.clock import Clock
from registry.identity.certificates import issue_server_certificate
from registry.identity.keyring import DAY, HOUR, Keyring
from registry.schema import jose
from registry.schema.errors import Invalid
from registry.server.settings import Settings

LIFETIME_SECONDS = 90 * DAY


class ServerCertificate:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loaded: object = None
        self._issued_at = 0.0
        self.expires_at: float | None = None
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.minimum_version = ssl.TLSVersion.TLSv1_2

    def refresh(self, keyring: Keyring, clock: Clock) -> None:
        if self._settings.tls_cert_file:
            self.load_files()
        elif not self._settings.plain_http:
            self._issue(keyring, clock.earliest(), clock.latest())

    def load_files(self) -> None:
        """Load the user's own certificate, if its files have changed since the last call."""
        certificate_file, key_file = self._settings.tls_cert_file, self._settings.tls_key_file
        if not (certificate_file and key_file):
            return
        contents = certificate_file.read_bytes(), key_file.read_bytes()
        if hash(contents) == self._loaded:
            return
        try:
            # Try a scratch context first: a pair that is half renewed would leave the listener with no usable key.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                context.load_cert_chain(certificate_file, key_file, password="")
        except ssl.SSLError:
            raise Invalid(f"{certificate_file} and {key_file} are not a PEM certificate and its plain key") from None
        self.expires_at = x509.load_pem_x509_certificate(contents[0]).not_valid_after_utc.timestamp()
        self._loaded = hash(contents)

    def _issue(self, keyring: Keyring, earliest: float, latest: float) -> None:
        """The certificate is valid on both sides of a jump of the clock, since clients may be on either."""
        ca = keyring.active("ca")
        has_begun = self._issued_at < earliest + HOUR
        if ca.id == self._loaded and has_begun and (self.expires_at or 0) - latest > LIFETIME_SECONDS / 3:
            return
        key, expires_at = jose.generate_key(), latest + LIFETIME_SECONDS
        ca_key = cast(ec.EllipticCurvePrivateKey, keyring.private_key(ca).raw_value)
        hosts = self._settings.certificate_hosts
        certificate = issue_server_certificate(
            ca.certificate or "", ca_key, key.public_key, hosts, earliest, expires_at
        )
        # `ssl` reads only files, so the key goes there under a password that is never stored.
        password = secrets.token_hex(32)
        with tempfile.TemporaryDirectory(dir=self._settings.data_dir) as scratch:
            pair = Path(scratch, "server.pem")
            pair.write_bytes(certificate.encode() + key.as_pem(private=True, password=password))
            self.context.load_cert_chain(pair, password=password)
        self._loaded, self._issued_at, self.expires_at = ca.id, earliest, expires_at
