"""The script that ``panel serve apps/`` runs for each session."""

import os
from pathlib import Path

from galviz.dashboards.shell import create_app

workspace = os.environ.get("GALVIZ_WORKSPACE") or Path(__file__).parents[1] / "data"
create_app(workspace, os.environ.get("GALVIZ_SCHEDULER")).servable(title="galviz")
