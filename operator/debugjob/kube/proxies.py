"""The proxy through which kubectl would reach a server."""

import contextlib
import ipaddress
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from ..errors import UserError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(server: str, configured: str | None, variables: Mapping[str, str]) -> str | None:
    """`configured` is the kubeconfig's proxy-url, which the variables do not override."""
    url = urlsplit(server)
    proxy = configured or _variable(variables, f"{url.scheme}_proxy")
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        parts = urlsplit(proxy)
        is_usable = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        source = "the kubeconfig's proxy-url" if configured else f"{url.scheme.upper()}_PROXY"
        raise UserError(f"{source} is not a proxy's address; write http://HOST:PORT or socks5://HOST:PORT")
    if configured:
        return proxy
    is_out_of_reach = _is_loopback(url.hostname or "") and not _is_loopback(parts.hostname or "")
    exceptions = _variable(variables, "no_proxy").lower().split(",")
    return None if is_out_of_reach or any(_matches(url, entry.strip()) for entry in exceptions) else proxy


def _variable(variables: Mapping[str, str], name: str) -> str:
    return variables.get(name.upper()) or variables.get(name) or ""


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _matches(url: SplitResult, entry: str) -> bool:
    """As Go reads NO_PROXY: an address, a range, a domain with or without its own name, each perhaps with a port."""
    host = url.hostname or ""
    if entry in ("", "*"):
        return entry == "*"
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    try:
        wanted = urlsplit(f"//{entry.removeprefix('*')}")
        name, port = wanted.hostname or "", wanted.port
    except ValueError:
        return False
    if port and port != (url.port or (443 if url.scheme == "https" else 80)):
        return False
    return bool(name) and (host == name or host.endswith(f".{name.removeprefix('.')}"))
