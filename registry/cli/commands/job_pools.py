"""`job-pools`: many run-once jobs from one template, across clusters."""

from operator import attrgetter
from pathlib import Path
from typing import Annotated

import typer

from registry.cli.connection import connected
from registry.cli.event_output import print_recent_events
from registry.cli.files import prefix_errors
from registry.cli.listing import Watch, follow, show_all
from registry.cli.options import AllNamespaces, Name, Namespace, NamespaceFilter, Timeout, duration_option
from registry.cli.output import Columns, Format, Output, Table, age, print_fields, show, show_done
from registry.cli.printed import read_spec
from registry.cli.terminal import note, progress, say
from registry.cli.waiting import poll
from registry.client import job_pools as calls
from registry.client.clients import Client
from registry.schema.errors import Conflict
from registry.schema.job_pools import ClusterJobs, JobFailure, JobPool, JobPoolSpec

COLUMNS: Columns[JobPool] = {
    "NAMESPACE": lambda pool: pool.namespace,
    "NAME": lambda pool: pool.name,
    "PLACEMENT": lambda pool: pool.spec["placement"],
    "PHASE": lambda pool: pool.status.phase,
    "PENDING": lambda pool: pool.status.pending,
    "RUNNING": lambda pool: pool.status.running,
    "SUCCEEDED": lambda pool: f"{pool.status.succeeded}/{pool.spec['count']}",
    "FAILED": lambda pool: pool.status.failed,
    "WAITING": lambda pool: pool.status.reason,
    "AGE": lambda pool: age(pool.created_at),
}
_CLUSTER_COLUMNS: Columns[ClusterJobs] = {
    **{field.upper(): attrgetter(field) for field in ("cluster", "pending", "running", "succeeded", "failed")},
    "PROBLEM": lambda each: each.problem,
    "LAST FAILURE": lambda each: _describe_failure(each.last_failure),
}


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Run many jobs, wherever there is free capacity.", no_args_is_help=True)
    group.command("list")(list_pools)
    for command in (run, describe, wait, pause, resume, cancel, remove):
        group.command()(command)
    app.add_typer(group, name="job-pools")


@connected
def run(
    client: Client,
    name: Name,
    file: Annotated[Path, typer.Option("--filename", "-f", help="A Job, or a whole pool's spec; - is stdin.")],
    namespace: Namespace = "default",
    placement: Annotated[str | None, typer.Option(help="A placement without replicas.")] = None,
    count: Annotated[int | None, typer.Option(help="How many jobs.")] = None,
    parallelism: Annotated[int | None, typer.Option(help="The most jobs at once, on all clusters.")] = None,
    retries: Annotated[int | None, typer.Option(help="More tries for an index whose Job failed.")] = None,
    failover_after: Annotated[
        int | None, duration_option("Run a cluster's jobs again elsewhere once it is unreachable this long.")
    ] = None,
    until_ended: Annotated[bool, typer.Option("--wait", help="Show progress until the pool ends.")] = False,
    timeout: Timeout = None,
    output: Output = Format.TABLE,
) -> None:
    """Start a job pool, or change a running one. Options override the file."""
    document = read_spec(file, "JobPool", name, namespace)
    failover = None if failover_after is None else {"afterSeconds": failover_after}
    options = {
        "placement": placement,
        "count": count,
        "parallelism": parallelism,
        "retries": retries,
        "failover": failover,
    }
    given = {field: value for field, value in options.items() if value is not None}
    if document.keys() & {"kind", "spec"}:
        if placement is None or count is None:
            raise typer.BadParameter("the file holds only a Job, so give --placement and --count")
        document = {"template": document}
    with prefix_errors(file):
        spec = JobPoolSpec.model_validate(document | given, by_name=False)
    pool = client.put_job_pool(namespace, name, spec)
    if until_ended:
        _finish(_wait_for(client, namespace, name, timeout), output)
    else:
        _warn(pool, None)
        show_done(pool, output, _summary(pool))


@connected
def list_pools(
    client: Client,
    namespace: NamespaceFilter = None,
    everywhere: AllNamespaces = False,
    watch: Watch = False,
    output: Output = Format.TABLE,
) -> None:
    """List job pools."""
    namespace = None if everywhere else namespace
    if watch:
        follow(client, calls.job_pools(namespace), output, COLUMNS)
    else:
        listing = calls.list_job_pools(namespace, brief=output is Format.TABLE)
        show_all(client, listing, output, COLUMNS, "job pools")


@connected
def describe(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Show a job pool, and its jobs on each cluster."""
    pool = client.get_job_pool(namespace, name)
    show(pool, output, lambda: _print(pool))
    if output is Format.TABLE:
        print_recent_events(client, "JobPool", name, namespace)


@connected
def wait(
    client: Client, name: Name, namespace: Namespace = "default", timeout: Timeout = None, output: Output = Format.TABLE
) -> None:
    """Show progress until a job pool ends. It fails unless every job succeeded."""
    _finish(_wait_for(client, namespace, name, timeout), output)


@connected
def pause(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Start no more jobs. Running jobs continue."""
    pool = client.pause_job_pool(namespace, name)
    show_done(pool, output, _summary(pool))


@connected
def resume(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Resume a paused job pool."""
    pool = client.resume_job_pool(namespace, name)
    show_done(pool, output, _summary(pool))


@connected
def cancel(client: Client, name: Name, namespace: Namespace = "default", output: Output = Format.TABLE) -> None:
    """Stop a job pool for good, and delete its running Jobs. Its counts stay."""
    pool = client.cancel_job_pool(namespace, name)
    show_done(pool, output, _summary(pool))


@connected
def remove(client: Client, name: Name, namespace: Namespace = "default") -> None:
    """Remove a job pool, and its Jobs from the clusters."""
    client.delete_job_pool(namespace, name)
    say(f"job pool {namespace}/{name} removed")


def _wait_for(client: Client, namespace: str, name: str, seconds: int | None) -> JobPool:
    call = calls.get_job_pool(namespace, name, brief=True)
    with progress(f"Jobs of {name}", client.send(call).spec["count"]) as advance:
        shown, warned = 0, None
        for pool in poll(lambda: client.send(call), seconds):
            if pool.status.ended:
                return client.get_job_pool(namespace, name)
            done = pool.status.succeeded + pool.status.failed + pool.status.cancelled
            advance(done - shown)
            shown, warned = done, _warn(pool, warned)
    raise Conflict(f"after {seconds} s, {_summary(pool)}")


def _warn(pool: JobPool, last_reason: str | None) -> str | None:
    """Warn once of why a pool is stuck. Returns the last reason that was printed."""
    if pool.status.reason in (None, last_reason, "ParallelismReached", "ClustersFull"):
        return last_reason
    note(f"warning: {pool.status.message}")
    return pool.status.reason


def _finish(pool: JobPool, output: Format) -> None:
    if pool.status.phase == "Succeeded" or output is not Format.TABLE:
        show_done(pool, output, _summary(pool))
    if pool.status.phase != "Succeeded":
        raise Conflict(f"{_summary(pool)}; see `cluster-registry job-pools describe {pool.name} -n {pool.namespace}`")


def _summary(pool: JobPool) -> str:
    return f"job pool {pool.namespace}/{pool.name} is {pool.status.phase}: {_counts(pool)}"


def _counts(pool: JobPool) -> str:
    counts = {word: getattr(pool.status, word) for word in ("pending", "running", "succeeded", "failed", "cancelled")}
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no jobs"


def _describe_failure(failure: JobFailure | None) -> str | None:
    if failure is None:
        return None
    cause = failure.message
    if failure.exit_code is not None:
        cause = f"exit code {failure.exit_code} ({failure.exit_reason or 'Error'})"
    return ": ".join(filter(None, (f"index {failure.index}", failure.reason, cause, failure.termination_message)))


def _print(pool: JobPool) -> None:
    status = pool.status
    print_fields(
        {
            "Name": pool.name,
            "Namespace": pool.namespace,
            "Placement": pool.spec["placement"],
            "Permissions": pool.rights,
            "Phase": status.phase,
            "Jobs": _counts(pool),
            "Starting": status.starting or None,
            "Retried": status.retried,
            "Failed indexes": status.failed_indexes,
            "Waiting": status.message,
        }
    )
    if status.clusters:
        say()
        Table(_CLUSTER_COLUMNS).print(status.clusters)
