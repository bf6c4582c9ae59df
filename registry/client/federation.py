"""What a cloud would refuse in an identity token, judged by its audience. Their own errors seldom name the cause."""

from urllib.parse import urlsplit

from registry.schema import jose

_MAX_GOOGLE_SUBJECT_BYTES = 127


def federation_problems(token: str) -> list[str]:
    """Advice only: the token is not verified, and a cloud may be set up in a way that avoids the problem."""
    header, claims = jose.unsafe_peek(token)
    audience, issuer, subject = claims["aud"], urlsplit(claims["iss"]), claims["sub"].encode()
    is_entra = audience.startswith("api://AzureADTokenExchange")
    is_aws = audience == "sts.amazonaws.com"
    is_google = audience.removeprefix("https:").startswith("//iam.googleapis.com/")
    problems = []
    if (is_entra or is_aws or is_google) and issuer.scheme != "https":
        problems.append("a cloud trusts only an https issuer; change the registry's --public-url")
    if is_entra and header["alg"] != "RS256":
        problems.append("Entra supports only RS256; an admin runs `keys rotate signing --algorithm RS256`")
    if is_aws and issuer.port:
        problems.append("AWS takes no issuer with a port; serve on 443, and leave the port out of --public-url")
    if is_google and len(subject) > _MAX_GOOGLE_SUBJECT_BYTES:
        problems.append(
            f"the subject has {len(subject)} bytes, and Google Cloud takes {_MAX_GOOGLE_SUBJECT_BYTES}; "
            f"map google.subject from assertion.{'subDigest' if 'workload' in claims else 'id'}"
        )
    return problems
