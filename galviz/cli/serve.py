"""``galviz serve``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def serve(
    *,
    port: int = 5006,
    workspace: Annotated[Path, Parameter(env_var="GALVIZ_WORKSPACE")] = Path("galviz-workspace"),
    address: str = "127.0.0.1",
    password: Annotated[str | None, Parameter(env_var="GALVIZ_PASSWORD")] = None,
    origin: Annotated[list[str] | None, Parameter(negative=())] = None,
    prefix: str = "",
    scheduler: Annotated[str | None, Parameter(env_var="GALVIZ_SCHEDULER")] = None,
    show: bool = True,
) -> None:
    """Open the app in a browser.

    Parameters
    ----------
    port
        The port to listen on.
    workspace
        The only directory that the app reads and writes.
    address
        The address to listen on. Any but loopback needs a password.
    password
        The login password. Other users can see a command line, so prefer the variable.
    origin
        A host[:port] by which visitors reach the app, such as a proxy's. May be repeated.
    prefix
        The path under which a proxy serves the app.
    scheduler
        The address of a Dask scheduler for the app's sweeps and large schedules.
    show
        Open a browser tab.
    """
    from galviz.dashboards.server import run_server

    run_server(workspace, address, port, password, origin or [], prefix, scheduler, show)
