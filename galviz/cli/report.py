"""``galviz report``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import galviz
from galviz.cli.outputs import check_outputs
from galviz.io.file_kinds import FileKind


def report(
    run: Path, /, *, out: Annotated[Path, Parameter(help="The HTML file to write.")]
) -> None:
    """Write a saved RUN as one HTML page that needs no server and no network."""
    check_outputs(files=[(out, FileKind.REPORT)], inputs=(run,))
    galviz.write_report(galviz.open_run(run), out)
