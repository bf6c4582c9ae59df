from itertools import islice
from unittest.mock import Mock

import pytest

from registry.cli.waiting import poll
from registry.client import RegistryError, RegistryUnreachable

OUTAGE = RegistryUnreachable("cannot reach it")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("registry.cli.waiting._POLL_SECONDS", 0)


def test_an_outage_is_said_once_and_waited_out(capsys):
    assert list(islice(poll(Mock(side_effect=[1, OUTAGE, OUTAGE, 2]), None), 2)) == [1, 2]
    assert capsys.readouterr().err.count("cannot reach it") == 1


@pytest.mark.parametrize("results", [[OUTAGE], [1, RegistryError(404, "NotFound", "it was removed")]])
def test_a_registry_that_was_never_reached_or_refuses_ends_the_wait(results):
    with pytest.raises(RegistryError):
        list(poll(Mock(side_effect=results), None))
