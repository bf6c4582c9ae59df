"""The way text reaches the terminal. Clusters are not trusted, so nothing they say may move the cursor or set a mode."""

import typer


def printable(text: str) -> str:
    """One line, with control and formatting characters (escapes, newlines, direction overrides) spelled out."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(line: str = "") -> None:
    """A line of the result, on stdout."""
    typer.echo(printable(line))


def note(line: str) -> None:
    """A line for the person rather than the pipe, on stderr."""
    typer.echo(printable(line), err=True)
