"""Where the API server is and how to sign in. The official client reads it; here it is made to agree with kubectl."""

import os
import re
from pathlib import Path
from typing import Any

import httpx
import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config.incluster_config import SERVICE_HOST_ENV_NAME
from kubernetes.config.kube_config import ConfigNode, KubeConfigMerger

from claims_agent.errors import AgentError
from claims_agent.kube.exec_credentials import supervise_plugins
from registry.client.agent_proxy import parse_proxy, proxy_for

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
# The client names a faulty entry by printing all of it, credentials included.
_QUOTED_ENTRY = re.compile(r"/\{.*\}")

supervise_plugins()


class ConfigurationSource:
    """The file given, else $KUBECONFIG, else the pod's service account, else ~/.kube/config.

    It keeps to the context that it first found, so that `kubectl config use-context` does not move a running agent.
    """

    def __init__(self, kubeconfig: Path | None, context: str | None = None) -> None:
        if kubeconfig and not kubeconfig.is_file():
            raise AgentError(f"the kubeconfig {kubeconfig} is not a file")
        paths = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        self._in_pod = not (paths or context) and SERVICE_HOST_ENV_NAME in os.environ
        self._paths = paths or "~/.kube/config"
        self._context = context

    def load(self) -> Configuration:
        try:
            configuration = self._from_pod() if self._in_pod else self._from_files()
            _check_token(configuration)
        except Exception as error:  # The client lets through whatever a malformed file causes.
            source = "the pod's service account" if self._in_pod else f"the kubeconfig {self._paths}"
            raise AgentError(f"cannot use {source}: {_describe(error)}; give a working one in --kubeconfig") from None
        return configuration

    def _from_pod(self) -> Configuration:
        configuration = _without_proxy()  # A proxy is for the way out; a pod's own API server is never behind it.
        config.load_incluster_config(configuration)
        return configuration

    def _from_files(self) -> Configuration:
        files = KubeConfigMerger(self._paths)
        # Of several files, the client would take the last one's current context. kubectl takes the first.
        current = (each.get("current-context") for each in files.config_files.values())
        self._context = self._context or next(filter(None, current), None)
        configuration = _without_proxy()
        config.load_kube_config(self._paths, self._context, configuration, persist_config=False)
        _refuse_impersonation(files.config, self._context)
        # This hook runs an exec plugin for every request in a token's last five minutes. A 401 is soon enough.
        configuration.refresh_api_key_hook = None
        return _with_proxy(configuration)


def configuration_of(kubeconfig: dict[str, Any]) -> Configuration:
    configuration = _without_proxy()
    config.load_kube_config_from_dict(kubeconfig, None, configuration, persist_config=False)
    try:
        return _with_proxy(configuration)
    except ValueError as error:
        raise AgentError(str(error)) from None


def _refuse_impersonation(kubeconfig: ConfigNode, context: str | None) -> None:
    """The client ignores it, and would act with more rights than the file means."""
    name = kubeconfig["contexts"].get_with_name(context)["context"].safe_get("user")
    entry = kubeconfig["users"].get_with_name(name, safe=True)
    for field in _IMPERSONATION:
        if entry and entry["user"].safe_get(field):
            raise ValueError(f"its user has `{field}`, and impersonation is not supported")


def _without_proxy() -> Configuration:
    return Configuration(proxy="", no_proxy="")


def _with_proxy(configuration: Configuration) -> Configuration:
    """The kubeconfig's `proxy-url`, else the environment's. urllib3 would drop a password in either."""
    if configuration.proxy:
        proxy: httpx.Proxy | None = parse_proxy(configuration.proxy)
    else:
        proxy = None if httpx.URL(configuration.host).host in _LOOPBACK else proxy_for(configuration.host)
    if proxy:
        configuration.proxy = str(proxy.url)
        configuration.proxy_headers = proxy.auth and urllib3.make_headers(proxy_basic_auth=":".join(proxy.auth))
    return configuration


def _describe(error: Exception) -> str:
    """Without the file's own text, which may hold a credential."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return _QUOTED_ENTRY.sub("", " ".join(str(error).split())).rstrip(".")


def _check_token(configuration: Configuration) -> None:
    """The error for a header that cannot be sent would quote it."""
    if not all(token.isascii() and token.strip().isprintable() for token in configuration.api_key.values()):
        raise ValueError("its token is not one line of ASCII text")
