"""``galviz serve``: the app on its own Bokeh server."""

import re
import secrets
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from galviz.core.errors import InputError
from galviz.dashboards.auth import is_loopback


def run_server(
    workspace_directory: Path,
    address: str,
    port: int,
    password: str | None,
    origins: list[str],
    prefix: str,
    scheduler: str | None,
    show: bool,
) -> None:
    """Serve the app until it is interrupted."""
    import panel as pn

    # Panel also reads these from its environment variables. `is_authorized` would then accept
    # every request, although this server had no login.
    password = password or pn.config.basic_auth
    if pn.config.oauth_provider:
        raise InputError("For OAuth use panel serve. Otherwise unset PANEL_OAUTH_PROVIDER.")
    if not password and not is_loopback(address):
        raise InputError(
            f"The address '{address}' accepts remote clients, so it needs a password. "
            "Set GALVIZ_PASSWORD or `password`.",
            parameters=["password"],
        )
    from galviz.dashboards.components.panel_internals import add_redirect
    from galviz.dashboards.shell import create_app
    from galviz.io.workspace import Workspace

    workspace = Workspace(workspace_directory)
    workspace.ensure_directory("")
    login_options: dict[str, Any] = {}
    if password:
        pn.config.basic_auth = password  # type: ignore[misc]  # Panel's config has its own setter
        pn.config.cookie_secret = secrets.token_urlsafe(32)  # type: ignore[misc]
        login_options = {"basic_auth": password, "cookie_secret": pn.config.cookie_secret}
        login_options["login_template"] = str(Path(__file__).with_name("login.html"))
    hosts = ["localhost", "127.0.0.1", *([address, socket.gethostname()] if password else [])]
    allowed_origins = [f"{host}:{port}" for host in hosts if ":" not in host]  # Bokeh rejects IPv6
    allowed_origins += [_parse_origin(text) for text in origins]
    prefix = "/" + prefix.strip("/") if prefix.strip("/") else ""
    with pn.util.edit_readonly(pn.state):
        pn.state.base_url = prefix + "/"  # the redirect target after login
    print(f"The workspace is {workspace.root}. Put your files there, or upload them.")
    try:
        server = pn.serve(
            {"/": lambda: create_app(workspace.root, scheduler)},
            address=address, port=port, prefix=prefix, show=show, start=False, title="galviz",
            websocket_origin=[origin.lower() for origin in allowed_origins], **login_options,
        )  # fmt: skip
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {address}, port {port}: {error}. Set another `port`.",
            parameters=["port"],
        ) from error
    if prefix:  # without the trailing slash, Panel's login URL lies outside the prefix
        add_redirect(server, prefix, prefix + "/")
    server.run_until_shutdown()


def _parse_origin(text: str) -> str:
    """Return the host[:port] of an origin, which may be given as a URL."""
    host = urlsplit(text if "//" in text else f"//{text}").netloc
    if not re.fullmatch(r"[\w.*-]+(:\d+)?", host):
        raise InputError(f"'{text:.60}' is not an origin, such as galviz.example.org:8080.")
    return host
