"""Writes text to the terminal. Text from clusters is untrusted, so control characters are escaped."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from registry.schema.base import printable


def say(line: str = "") -> None:
    """A line of the result, on stdout."""
    typer.echo(printable(line))


def note(line: str) -> None:
    """A line for the person rather than the pipe, on stderr."""
    typer.echo(printable(line), err=True)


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
