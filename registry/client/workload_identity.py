"""A workload's own identity: getting its token, and checking one."""

from registry.client.call import Call
from registry.client.calls import get_jwks
from registry.schema.workload_identity import EXCHANGE_GRANT, JWT_TYPE, TOKEN_PATH, ExchangedToken, WorkloadDocument


def exchange_token(subject_token: str, audience: str) -> Call[ExchangedToken]:
    """An identity token for the ServiceAccount whose token this is. The client needs no token of its own."""
    form = {
        "grant_type": EXCHANGE_GRANT,
        "subject_token": subject_token,
        "subject_token_type": JWT_TYPE,
        "audience": audience,
    }
    return Call("POST", TOKEN_PATH, ExchangedToken.model_validate_json, form=form)


def verify_workload(token: str, issuer: str, audience: str) -> Call[WorkloadDocument]:
    """Check a workload's token against the keys that the registry publishes now. Raises `VerificationError`."""
    from registry.client import verification  # The cryptography is slow to import, and few callers need it.

    return get_jwks().then(lambda keys: verification.verify_workload(token, issuer, audience, keys))
