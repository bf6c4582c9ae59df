"""Loads the API server's address and credentials with the official client, corrected where it differs from kubectl."""

import os
import re
from pathlib import Path
from typing import Any

import httpx
import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration

from claims_agent.errors import AgentError
from claims_agent.kube.client_internals import KubeconfigContext
from claims_agent.kube.exec_credentials import run_plugin
from registry.client.agent_proxy import parse_proxy, proxy_for

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
# The client's errors print the whole of a malformed entry, credentials included.
_QUOTED_ENTRY = re.compile(r"/\{.*\}")


class ConfigurationSource:
    """Reads the file given, else $KUBECONFIG, else the pod's service account, else ~/.kube/config.

    It stays with the first context that it loads, so `kubectl config use-context` does not move a running agent.
    """

    def __init__(self, kubeconfig: Path | None, context: str | None = None) -> None:
        if kubeconfig and not kubeconfig.is_file():
            raise AgentError(f"the kubeconfig {kubeconfig} is not a file")
        paths = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        self._in_pod = not (paths or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        self._paths = paths or "~/.kube/config"
        self._context = context

    def load(self) -> Configuration:
        try:
            configuration = self._from_pod() if self._in_pod else self._from_files()
            _check_token(configuration)
        except Exception as error:  # A malformed file can make the client raise anything.
            source = "the pod's service account" if self._in_pod else f"the kubeconfig {self._paths}"
            raise AgentError(f"cannot use {source}: {_describe(error)}; give a working one in --kubeconfig") from None
        return configuration

    def _from_pod(self) -> Configuration:
        configuration = _without_proxy()  # A pod reaches its own API server directly.
        config.load_incluster_config(configuration)
        return configuration

    def _from_files(self) -> Configuration:
        context = KubeconfigContext.from_files(self._paths, self._context)
        self._context = context.name
        _refuse_impersonation(context.user)
        return _load(context)


def configuration_of(kubeconfig: dict[str, Any]) -> Configuration:
    """Load the current context of a kubeconfig that is already in memory."""
    try:
        return _load(KubeconfigContext.from_dict(kubeconfig))
    except ValueError as error:
        raise AgentError(str(error)) from None


def _load(context: KubeconfigContext) -> Configuration:
    user = context.user
    plugin = user.pop("exec", None)  # Removed, so that the client never runs it.
    if plugin is not None and not (user.get("token") or user.get("tokenFile")):
        user |= run_plugin(plugin, context.cluster, context.directory)
        user.pop("username", None)  # The plugin's credential takes precedence over basic authentication.
    configuration = _without_proxy()
    context.load_into(configuration)
    return _with_proxy(configuration)


def _refuse_impersonation(user: dict[str, Any]) -> None:
    """The client ignores impersonation, and so would act with more permissions than the file intends."""
    for field in _IMPERSONATION:
        if user.get(field):
            raise ValueError(f"its user has `{field}`, and impersonation is not supported")


def _without_proxy() -> Configuration:
    return Configuration(proxy="", no_proxy="")


def _with_proxy(configuration: Configuration) -> Configuration:
    """Use the kubeconfig's `proxy-url`, else the environment's proxy. urllib3 needs its password as a header."""
    if configuration.proxy:
        proxy: httpx.Proxy | None = parse_proxy(configuration.proxy)
    else:
        proxy = None if httpx.URL(configuration.host).host in _LOOPBACK else proxy_for(configuration.host)
    if proxy:
        configuration.proxy = str(proxy.url)
        configuration.proxy_headers = proxy.auth and urllib3.make_headers(proxy_basic_auth=":".join(proxy.auth))
    return configuration


def _describe(error: Exception) -> str:
    """Describe an error without quoting the file, which may hold a credential."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return _QUOTED_ENTRY.sub("", " ".join(str(error).split())).rstrip(".")


def _check_token(configuration: Configuration) -> None:
    """Reject a token that cannot be sent in a header now, because the HTTP library's error would print it."""
    if not all(token.isascii() and token.strip().isprintable() for token in configuration.api_key.values()):
        raise ValueError("its token is not one line of ASCII text")
