import gzip

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Write a text file, gzipped if its suffix is .gz."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return path

    return write
