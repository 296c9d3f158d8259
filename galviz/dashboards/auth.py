"""Access control: the app serves local clients, and clients that Panel has authenticated."""

import ipaddress

from tornado.httputil import HTTPServerRequest

ACCESS_DENIED_MESSAGE = (
    "galviz serves only its own machine unless a password is set. Reach it through an SSH tunnel, "
    "or start it with: galviz serve --address 0.0.0.0 --password ..."
)
_PROXY_HEADERS = (
    "forwarded",
    "via",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
)


def is_loopback(host: str) -> bool:
    """Return whether ``host`` is "localhost" or a loopback IP address."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_authorized(request: HTTPServerRequest) -> bool:
    """Return whether to serve ``request``. One that a local proxy forwarded is not local."""
    import panel as pn

    allows_guests = pn.config.oauth_optional or pn.config.oauth_guest_endpoints
    if (pn.config.basic_auth or pn.config.oauth_provider) and not allows_guests:
        return True
    headers = map(str.lower, request.headers)
    is_proxied = any(name in _PROXY_HEADERS or name.startswith("x-forwarded-") for name in headers)
    is_local = is_loopback(request.remote_ip or "") and is_loopback(request.host_name)
    return is_local and not is_proxied
