"""Which proxy the environment names for a URL. NO_PROXY may list networks, as it does for Kubernetes' own programs."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

import httpx


def proxy_for(url: str) -> httpx.Proxy | None:
    target, settings = httpx.URL(url), getproxies()
    address, exempt = settings.get(target.scheme), settings.get("no", "").split(",")
    if not address or proxy_bypass(target.netloc.decode()) or any(_is_in(target.host, each) for each in exempt):
        return None
    return parse_proxy(address)


def parse_proxy(address: str) -> httpx.Proxy:
    """Raises `ValueError`, without quoting the address, which may hold a password."""
    with suppress(httpx.InvalidURL):
        url = httpx.URL(address if "://" in address else f"http://{address}")
        if url.scheme in ("http", "https") and url.host:
            return httpx.Proxy(url)
    raise ValueError("the proxy must be an http:// or https:// URL, with any password percent-encoded")


def _is_in(host: str, network: str) -> bool:
    try:
        return ip_address(host) in ip_network(network.strip(), strict=False)
    except ValueError:
        return False
