import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

import galviz
from tests.paths import ROOT

gc.set_threshold(20_000)  # at the default, garbage collection takes 5% of the suite's time
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("GALVIZ_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"No public test data at {directory}; set GALVIZ_TEST_DATA."
        )
    return directory


@pytest.fixture(scope="session")
def checker():
    """Return ``run_checker(name, *arguments)``, which scores a result independently of galviz."""
    from tests.checkers import run_checker  # imports scikit-learn, which most tests do not need

    return run_checker


@pytest.fixture
def command(capsys):
    """Return a function that runs the galviz command with --json and parses its output."""
    from galviz.cli import main

    def run_command(*arguments):
        main([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return run_command


@pytest.fixture(scope="session")
def forest():
    return galviz.synthetic_forest(8000)


@pytest.fixture(scope="session")
def tree_run(forest):
    return galviz.StellarMassModel(forest=forest, epochs=15, ensemble=2).fit()


@pytest.fixture(scope="session")
def plan_run():
    return galviz.FiberPlanner(galviz.Survey(fibers=200, fields=100), epochs=120).fit()
