"""Runs a kubeconfig's exec credential plugin (client.authentication.k8s.io).

The official client can do this too, but it waits for ever for a plugin that hangs. When a plugin fails, it only logs
that and continues anonymously, which gets 403s and never the 401 that would make us try again. So the agent runs the
plugin itself, and gives the client a user with a plain token or certificate.
"""

import base64
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError

from registry.schema.base import Model, describe_invalid
from registry.schema.exec_credentials import EXEC_EXTENSION, EXEC_INFO

PLUGIN_SECONDS = 60.0


class _Variable(Model):
    name: str
    value: str


class _Plugin(Model):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None


class _Status(Model):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None


class _ExecCredential(Model):
    api_version: str
    kind: str
    status: _Status


def run_plugin(exec_config: object, cluster: dict[str, Any], directory: Path | None) -> dict[str, str]:
    """Return the plugin's credential as fields of a kubeconfig user. Raises `ValueError` with the cause."""
    try:
        plugin = _Plugin.model_validate(exec_config)
    except ValidationError as error:
        raise ValueError(f"its user's `exec` is malformed: {describe_invalid(error)}") from None
    try:
        credential = _ExecCredential.model_validate_json(_output_of(plugin, cluster, directory))
    except ValidationError as error:
        raise ValueError(f"exec plugin {plugin.command} printed no ExecCredential: {describe_invalid(error)}") from None
    if credential.api_version != plugin.api_version:
        raise ValueError(f"exec plugin {plugin.command} printed {credential.api_version}, not {plugin.api_version}")
    status = credential.status
    if status.token:
        return {"token": status.token}
    if status.client_certificate_data and status.client_key_data:
        pems = {"client-certificate-data": status.client_certificate_data, "client-key-data": status.client_key_data}
        return {field: base64.b64encode(pem.encode()).decode() for field, pem in pems.items()}
    raise ValueError(f"exec plugin {plugin.command} printed neither a token nor a certificate with its key")


def _output_of(plugin: _Plugin, cluster: dict[str, Any], directory: Path | None) -> bytes:
    # In a terminal the plugin may be waiting for someone to sign in, so it gets the terminal and no time limit.
    interactive = sys.stdout.isatty()
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = orjson.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
    try:
        ended = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            cwd=directory,
            env=os.environ | {each.name: each.value for each in plugin.env or ()} | {EXEC_INFO: request},
            stdin=sys.stdin if interactive else None,
            stdout=subprocess.PIPE,
            stderr=sys.stderr if interactive else subprocess.PIPE,
            timeout=None if interactive else PLUGIN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"exec plugin {plugin.command} gave no answer in {PLUGIN_SECONDS:g} s") from None
    except FileNotFoundError:
        raise ValueError(f"exec plugin {plugin.command} was not found. {plugin.install_hint or ''}".strip()) from None
    except OSError as error:
        raise ValueError(f"cannot run exec plugin {plugin.command}: {error.strerror}") from None
    if ended.returncode:
        errors = (ended.stderr or b"").decode(errors="replace")
        raise ValueError(f"exec plugin {plugin.command} returned {ended.returncode}. {errors}".strip())
    return ended.stdout


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    for each in cluster.get("extensions") or ():
        if each["name"] == EXEC_EXTENSION:
            return cluster | {"config": each["extension"]}
    return cluster
