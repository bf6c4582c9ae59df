"""Identity tokens, and the rotation of the keys behind them and behind TLS."""

import pytest
from joserfc import jwt
from joserfc.jwk import KeySet

from registry.identity.keyring import DAY, HOUR, YEAR
from registry.schema import jose
from registry.schema.trust import JoinTokenText, Root, TrustBundle


def document(api):
    return api.http.get("/v1/clusters/a/identity?audience=shop&ttlSeconds=3600").json()["token"]


def key_set(api):
    jwks_uri = api.client().get("/.well-known/openid-configuration").json()["jwks_uri"]
    return KeySet.import_key_set(api.client().get(jwks_uri).json())


def states(api, purpose):
    return [key["state"] for key in api.http.get("/v1/keys").json()["items"] if key["purpose"] == purpose]


def later(api, seconds):
    api.clock.advance(seconds)
    api.on_loop(api.core.keyring.maintain)


def bundle(api):
    return TrustBundle.model_validate(api.client().get("/v1/trust-bundle").json())


def test_a_document_keeps_the_members_word_apart_from_the_admins(api):
    state = {"claims": {"env": "prod", "big": "x" * 9000}, "labels": {"topology.kubernetes.io/zone": "z"}}
    member = api.join("a", state, labels={"env": "dev"})
    claims = jwt.decode(document(api), key_set(api), algorithms=["ES256"]).claims
    assert (claims["iss"], claims["sub"], claims["aud"]) == (api.url, "cluster:default:a-id", "shop")
    assert (claims["labels"], claims["claims"], claims["omittedClaims"]) == ({"env": "dev"}, {"env": "prod"}, 1)
    assert (claims["keyThumbprint"], claims["exp"]) == (member.key.thumbprint(), api.clock.now() + 3600)


def test_a_signing_key_is_published_before_use_and_until_its_last_document_expires(api):
    api.declare("a")
    later(api, 31 * DAY)
    assert states(api, "signing") == ["Active", "Prepared"]
    published_early = key_set(api)
    later(api, HOUR - 1)
    last_of_old = document(api)
    later(api, 1)
    assert states(api, "signing") == ["Retired", "Active"]
    assert jwt.decode(document(api), published_early).header["kid"] != jose.unsafe_peek(last_of_old)[0]["kid"]
    later(api, HOUR)
    assert jwt.decode(last_of_old, key_set(api)).claims["exp"] < api.clock.now()
    later(api, HOUR + 1)
    assert states(api, "signing") == ["Active"]


def test_a_leaked_key_is_withdrawn_at_once(sqlite_api):
    before = key_set(sqlite_api).keys
    issued = sqlite_api.http.post("/v1/keys:rotate", json={"purpose": "signing", "immediately": True}).json()
    assert [key.kid for key in key_set(sqlite_api).keys] == [issued["id"]] != [key.kid for key in before]


def test_an_old_pin_leads_through_every_rotation_to_the_present_ca(api):
    pin = JoinTokenText.parse(api.join_token()).pin
    first, _ = bundle(api).verify(pin)
    for _ in range(2):
        later(api, 7 * YEAR)
        assert states(api, "ca") == ["Active", "Prepared"]
        later(api, 32 * DAY)
    trust, newest = bundle(api).verify(pin)
    assert states(api, "root") == ["Retired", "Retired", "Active"]
    assert newest == JoinTokenText.parse(api.join_token()).pin != pin
    assert len(trust.certificates) == 1
    assert trust.certificates != first.certificates


def test_an_impostors_bundle_is_refused(serve, tmp_path):
    real, impostor = serve(), serve(data_dir=tmp_path / "other")
    pin = JoinTokenText.parse(real.join_token()).pin
    ours, theirs = bundle(real), bundle(impostor)
    spliced = theirs.replace(roots=[Root(key=ours.roots[0].key, succession=ours.trust), *theirs.roots])
    for forged in (theirs, ours.replace(trust=theirs.trust), spliced):
        with pytest.raises(jose.BadSignature):
            forged.verify(pin)


def test_days_to_expiry_and_members_are_metrics(sqlite_api):
    sqlite_api.join("a")
    sqlite_api.clock.advance(5 * DAY)
    lines = sqlite_api.user("viewer").get("/metrics").text.splitlines()
    assert 'cluster_registry_expiry_days{key="signing"} 40.0' in lines
    assert 'cluster_registry_members{health="Ready"} 1.0' in lines
