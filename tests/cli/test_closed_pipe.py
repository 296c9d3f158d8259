import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_closed_stdout_exits_silently_after_writing_files(tmp_path, unbuffered):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = ["fibers", "plan", "--fibers", "20", "--method", "exact"]
    result = subprocess.run(
        [sys.executable, "-m", "galviz", *arguments, "--out", tmp_path / "plan.csv"],
        stdout=write_descriptor,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
    )
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (141, b"")
    assert (tmp_path / "plan.csv").read_text().startswith("fiber,")
