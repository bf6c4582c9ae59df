"""resourceVersions on both sides of a restore."""

import pytest

from registry.web.kubernetes.versions import Phase, last_whole_revision, last_whole_step, version_after, version_at
from tests.integrations.calls import PROFILES


@pytest.mark.parametrize("revision", [1, 10**12 - 1, 10**12, 1798275401690770, 2**53])
def test_versions_rise_fit_an_int64_and_lead_back_to_their_revision(revision):
    events = [version_at(revision, phase, step) for phase in Phase for step in (0, 1, 10**6)]
    versions = [version_after(revision - 1), *events, version_after(revision)]
    assert versions == sorted(set(versions))
    assert versions[-1] < 2**63
    assert list(map(last_whole_revision, versions)) == [revision - 1] * 10 + [revision]
    assert [version - last_whole_step(version) for version in versions] == [0, *[0, 0, 1] * 3, 0]


def test_an_informer_with_a_version_from_a_restored_0_1_0_is_told_to_list_again(api):
    for params in ({}, {"watch": "true"}):
        assert api.http.get(PROFILES, params={"resourceVersion": "179827540169077099999"} | params).status_code == 410
