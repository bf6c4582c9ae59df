"""Writes text to the terminal. Text from clusters is untrusted, so control characters are escaped."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from registry.schema.base import printable

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def say(line: str = "") -> None:
    """A line of the result, on stdout."""
    typer.echo(printable(line))


def note(line: str) -> None:
    """A line for the person rather than the pipe, on stderr."""
    typer.echo(printable(line), err=True)


def escape_unprintable(document: str, escape: Callable[[str], str]) -> str:
    """For JSON and YAML, whose writers escape only ASCII's control characters and not, say, direction overrides."""

    def escape_run(run: re.Match[str]) -> str:
        if run[0].isprintable():
            return run[0]
        return "".join(character if printable(character) == character else escape(character) for character in run[0])

    return _BEYOND_ASCII.sub(escape_run, document)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on stderr, if that is a terminal, gone when the work ends. Yields a function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    # Slow to import, and most runs draw no bar.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    count = "{task.completed}" if total is None else "{task.completed}/{task.total}"
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn(count), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda amount: bar.advance(task, amount)
