"""The galviz command, with uploads limited to 30 MB."""

from galviz.cli import main
from galviz.io import workspace

workspace.MAX_UPLOAD_BYTES = 30_000_000
main()
