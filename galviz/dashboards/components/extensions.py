"""Loading of Panel's scripts: for each session of the app, and once for a notebook."""

from dataclasses import dataclass

import panel as pn

from galviz.core.progress import get_kernel_shell


@dataclass
class _NotebookOutput:
    """The cell whose output holds the scripts, and the execute request that published them."""

    cell_id: str | None = None
    request_id: str | None = None


_NOTEBOOK_OUTPUT = _NotebookOutput()


def load_extensions() -> None:
    """Load Panel's scripts from the package, inline, so that a notebook needs no network.

    A notebook stores them in the output of the first cell that creates a lab. Running that cell
    again replaces its output, so the scripts are then published again.
    """
    if (shell := get_kernel_shell()) and (request := shell.get_parent()):
        cell_id, request_id = request["metadata"].get("cellId"), request["header"]["msg_id"]
        output = _NOTEBOOK_OUTPUT
        is_rerun = cell_id and cell_id == output.cell_id and request_id != output.request_id
        if output.request_id and not is_rerun:
            return
        output.cell_id, output.request_id = cell_id, request_id
    pn.extension("tabulator", inline=True)
