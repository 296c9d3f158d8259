from base64 import b64encode

import pytest

from galviz.dashboards.components.file_input.uploader import Uploader
from galviz.io import workspace


@pytest.fixture
def upload_batch(tmp_path, monkeypatch):
    """Upload chunks of (name, declared size, bytes). Return the files' contents and the error."""
    monkeypatch.setattr(workspace, "MAX_UPLOAD_BYTES", 10)
    batches, errors = [], []
    uploads = workspace.Uploads(workspace.Workspace(tmp_path))
    uploader = Uploader(uploads.save_file, batches.append, errors.append)

    def upload_chunks(*chunks, is_complete=True):
        for number, chunk in enumerate(chunks):
            uploader.chunk = {
                "number": uploader.acknowledged + 1,
                "parts": [
                    {"name": name, "size": size, "text": b64encode(data)}
                    for name, size, data in chunk
                ],
                "first": number == 0,
                "last": is_complete and number == len(chunks) - 1,
            }
        names = batches.pop() if batches else []
        return [(tmp_path / name).read_bytes() for name in names], errors[-1]

    return upload_chunks


def test_a_batch_delivers_its_reassembled_files_together(upload_batch):
    assert upload_batch([("a", 2, b"12"), ("b", 5, b"345")], [("b", 5, b"67"), ("c", 0, b"")]) == (
        [b"12", b"34567", b""],
        None,
    )


def test_an_interrupted_batch_does_not_affect_the_next(upload_batch):
    assert upload_batch([("a", 2, b"12"), ("b", 5, b"345")], is_complete=False) == ([], None)
    assert upload_batch([("c", 2, b"89")]) == ([b"89"], None)


@pytest.mark.parametrize("part", [("large", 11, b"1"), ("large", 1, b"12345678901")])
def test_a_file_over_the_limit_fails_its_batch_whatever_its_declared_size(upload_batch, part):
    files, error = upload_batch([("a", 2, b"12"), part])
    assert (files, str(error)[:13]) == ([], "large is over")
