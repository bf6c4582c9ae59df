"""Warns of an identity token that the cloud it is for would refuse."""

from registry.cli.terminal import note


def warn_of_federation_problems(token: str) -> None:
    from registry.client.federation import federation_problems  # Loads the cryptography.

    for problem in federation_problems(token):
        note(f"warning: {problem}")
