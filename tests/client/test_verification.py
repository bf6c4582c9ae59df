import base64
import json

import pytest

from registry.client import Client, VerificationError, verify_identity, verify_report
from registry.schema import agent, jose
from registry.schema.identity import IDENTITY_TYPE
from tests.client.members import join

AUDIENCE = "billing"


@pytest.fixture(scope="module")
def member_keys(server):
    return {name: join(server, name, claims={"owner": name}) for name in ("proven", "other")}


@pytest.fixture
def token(admin, member_keys):
    return admin.get_identity("proven", AUDIENCE).token


def refusal(check, *arguments, **options):
    with pytest.raises(VerificationError) as failure:
        check(*arguments, **options)
    return failure.value.code


def encoded(document):
    return base64.urlsafe_b64encode(json.dumps(document).encode()).decode().rstrip("=")


def test_a_token_verifies_offline_and_online_with_no_credentials(server, admin, token):
    offline = verify_identity(token, server.url, AUDIENCE, server.http.get("/v1/jwks").json())
    with Client(server.url) as anonymous:
        assert anonymous.verify_identity(token, server.url, AUDIENCE) == offline
    assert (offline.sub, offline.claims["owner"]) == ("cluster:default:proven-id", "proven")


def test_a_token_holds_only_for_its_issuer_audience_and_time(server, admin, token):
    keys = admin.get_jwks()
    document = verify_identity(token, server.url, AUDIENCE, keys)

    assert refusal(verify_identity, token, "https://other.example", AUDIENCE, keys) == "WrongIssuer"
    assert refusal(admin.verify_identity, token, server.url, "bill") == "WrongAudience"
    assert refusal(verify_identity, token, server.url, AUDIENCE, keys, now=document.exp) == "Expired"
    assert refusal(verify_identity, token, server.url, AUDIENCE, keys, now=document.nbf - 1) == "NotYetValid"
    assert verify_identity(token, server.url, AUDIENCE, keys, now=document.exp, leeway_seconds=1) == document


def test_an_altered_unsigned_or_self_signed_token_is_refused(server, admin, token, member_keys):
    header, payload = jose.unsafe_peek(token)
    head, body, signature = token.split(".")
    document = admin.verify_identity(token, server.url, AUDIENCE)
    tokens = {
        f"{head}.{encoded(payload | {'name': 'other'})}.{signature}": "BadSignature",
        f"{encoded(header | {'alg': 'none'})}.{body}.": "BadSignature",
        jose.sign(document, member_keys["proven"], IDENTITY_TYPE): "UnknownKey",
        "not a token": "BadSignature",
    }
    assert {text: refusal(admin.verify_identity, text, server.url, AUDIENCE) for text in tokens} == tokens


def test_a_report_verifies_only_as_its_own_clusters(server, admin, token, member_keys):
    cluster, signed, foreign = admin.get_cluster("proven"), admin.get_report("proven"), admin.get_report("other")
    report = admin.verify_report(cluster)
    misnamed = jose.sign(report.replace(id="other-id"), member_keys["proven"], agent.REPORT_TYPE)

    assert report.state.claims["owner"] == "proven"
    assert verify_report(signed, admin.verify_identity(token, server.url, AUDIENCE)) == report
    assert refusal(verify_report, foreign, cluster) == "WrongKey"
    assert refusal(verify_report, signed.replace(report=foreign.report), cluster) == "BadSignature"
    assert refusal(verify_report, signed.replace(report=misnamed), cluster) == "WrongCluster"
