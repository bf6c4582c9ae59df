import pytest


@pytest.fixture(scope="module")
def host(new_clusters):
    """The cluster that the charts are installed into."""
    return new_clusters()[0]


@pytest.fixture(scope="module")
def private_certificate(host):
    """The files of a certificate for 127.0.0.1, with the private CA that signed it, and of its key."""
    return host.ca_file, host.ca_file.with_suffix(".key")
