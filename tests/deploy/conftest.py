import pytest


@pytest.fixture
def private_certificate(host):
    """The files of a certificate for 127.0.0.1, with the private CA that signed it, and of its key."""
    return host.ca_file, host.ca_file.with_suffix(".key")
